"""Writes the tar format of torch's first releases, which torch still reads but cannot write."""

import io
import pickle
import struct
import tarfile

import torch


def tar_checkpoint(state):
    tensors = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, torch.Tensor):
                return None
            tensors[id(value)] = value
            return str(id(value))

    def pickled(value):
        return pickle.dumps(value, protocol=2)

    body = io.BytesIO()
    Pickler(body, protocol=2).dump(state)
    storages, views = {}, []
    for key, tensor in tensors.items():
        storage, kind = tensor.untyped_storage(), getattr(torch, tensor.storage_type().__name__)
        count = struct.pack("<q", storage.nbytes() // tensor.itemsize)
        address = storage.data_ptr()
        storages[address] = pickled((address, "cpu", kind)) + count + bytes(storage)
        layout = (tensor.dim(), *tensor.shape, *tensor.stride(), tensor.storage_offset())
        views.append(pickled((key, address, None)) + struct.pack(f"<{len(layout)}q", *layout))
    members = {
        "sys_info": pickled({"protocol_version": 1000, "little_endian": True}),
        "pickle": body.getvalue(),
        "tensors": pickled(len(views)) + b"".join(views),
        "storages": pickled(len(storages)) + b"".join(storages.values()) + pickled([]),
    }
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5  # A fraction takes an extended header.
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue()
