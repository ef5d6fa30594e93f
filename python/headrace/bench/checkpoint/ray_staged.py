"""What Ray Train does with a checkpoint: it passes through a local folder, here on a RAM disk."""

import contextlib
import os
import shutil
import tempfile
import uuid

import pyarrow.fs
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ray.train import Checkpoint

from headrace.bench import _internals, clients
from headrace.bench.checkpoint.driver import CheckpointDriver
from headrace.bench.checkpoint.state import StateDict
from headrace.bench.driver import Message, Setup, Unsupported


def arrow_filesystem(setup: Setup) -> pyarrow.fs.FileSystem:
    """Arrow's own S3 client, which is Ray Train's default, and gcsfs for GCS."""
    scheme = clients.split_url(setup.url)[0]
    if not scheme:
        return pyarrow.fs.LocalFileSystem()
    if scheme != "s3":
        return pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(clients.filesystem(setup)))
    options = setup.storage_options
    return pyarrow.fs.S3FileSystem(
        endpoint_override=options.get("endpoint_url"),
        region=options.get("region"),
        access_key=options.get("access_key_id"),
        secret_key=options.get("secret_access_key"),
        session_token=options.get("session_token"),
        anonymous=clients.is_set(setup, "anonymous"),
        tls_ca_file_path=options.get("ca_bundle"),
    )


class RayStaged(CheckpointDriver):
    packages = ("torch", "ray", "pyarrow", "gcsfs")

    def __init__(self, setup: Setup) -> None:
        if setup.params.get("async_save"):
            raise Unsupported("ray-staged does not save through dcp.async_save")
        if setup.message["is_share"]:
            raise Unsupported("ray-staged would download the whole job's checkpoint to this host")
        self.folder = f"/dev/shm/headrace-{os.path.basename(setup.workdir)}-{setup.host}"
        self.staged = contextlib.ExitStack()
        self.upload = _internals.ray_train_uploader()
        self.files = arrow_filesystem(setup)
        super().__init__(setup)

    def prepare(self, message: Message) -> None:
        super().prepare(message)
        _, bucket, key = clients.split_url(self.url)
        self.path = (f"{bucket}/{key}" if bucket else key).rstrip("/")
        self.checkpoint = Checkpoint(self.path, self.files)
        # Ray Train hands its workers copies of one object, and this is how they find one download.
        identity = uuid.uuid5(uuid.NAMESPACE_OID, message["token"])
        _internals.set_ray_checkpoint_id(self.checkpoint, identity)
        self.outbox = f"{self.folder}/rank-{self.setup.rank}"
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        os.mkdir(self.outbox)
        tempfile.tempdir = self.folder

    def download(self) -> str:
        """The copy is removed after the timed run."""
        return self.staged.enter_context(self.checkpoint.as_directory())

    def reader(self) -> dcp.StorageReader:
        return dcp.FileSystemReader(self.download())

    def read_file(self) -> StateDict:
        return torch.load(self.download(), map_location="cpu", weights_only=True, mmap=True)

    def writer(self) -> dcp.StorageWriter:
        return dcp.FileSystemWriter(self.outbox, sync_files=False)

    def write_file(self, whole: StateDict) -> None:
        torch.save(whole, f"{self.outbox}/{os.path.basename(self.path)}")

    def save(self) -> None:
        super().save()
        # As ray.train.report does: each worker uploads its own folder, and training waits.
        with self.timed("transfer"), self.timed("blocked"):
            if os.listdir(self.outbox):
                destination = os.path.dirname(self.path) if self.one_file else self.path
                self.upload(self.outbox, self.files, destination)

    def release(self) -> None:
        super().release()
        self.staged.close()
        dist.barrier()
        self.close()

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
