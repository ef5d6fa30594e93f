"""State dicts with every kind of content, stock readers and writers, and an exact comparison."""

import argparse
import collections
import io
import pathlib
import types

import numpy as np
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

SUFFIXES = {"safetensors": ".safetensors", "pt": ".pt", "dcp": ""}
SAFETENSORS_DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32),
    *(torch.int64, torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.float8_e4m3fn, torch.float8_e5m2),
    # Older releases of torch lack these.
    *(getattr(torch, n) for n in ("float8_e8m0fnu", "float4_e2m1fn_x2") if hasattr(torch, n)),
]


def noise(dtype, *shape):
    size = int(np.prod(shape)) * dtype.itemsize
    generator = torch.Generator().manual_seed(size)
    limit = 2 if dtype == torch.bool else 256
    raw = torch.randint(limit, (size,), dtype=torch.uint8, generator=generator)
    return raw.view(dtype).view(shape)


def tensors():
    """What all three formats can hold."""
    base = noise(torch.float32, 6, 10)
    return {
        **{str(dtype).removeprefix("torch."): noise(dtype, 3, 5) for dtype in SAFETENSORS_DTYPES},
        "base": base,
        "transposed": base.t(),
        "window": base[2:5, 3:9:2],
        "expanded": base[0].expand(4, 10),
        "channels_last": noise(torch.float16, 2, 3, 4, 5).to(memory_format=torch.channels_last),
        "scalar": torch.tensor(1.5),
        "empty": torch.zeros(0, 4),
        "größe 中": noise(torch.int16, *[1] * 30, 2),
    }


def plain_values():
    return {
        "numbers": [0, -1, 255, 256, 70_000, -(2**31) - 1, 2**63, -(2**200), 0.1, True, None, 1j],
        "texts": ("", "é中", b"", bytes(range(256)), bytearray(b"ab"), pathlib.Path("/a/b")),
        "sets": [{1, 2}, frozenset("a")],
        "torch": (torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1"), torch.__version__),
        "numpy": [np.float32(0.5), np.random.RandomState(0).get_state(), np.eye(2, dtype=bool)],
        "wrapped": ({"a": [collections.Counter(x=2), collections.OrderedDict(b=1)]},),
        "long": list(range(3000)),
    }


def training_state():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(5, 4)).square().sum().backward()
    optimizer.step()
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "tensors": {**tensors(), "complex128": noise(torch.complex128, 2)},
        "values": plain_values(),
        "mixed": [noise(torch.int32, 2), "text", [noise(torch.int8, 3)]],
        "pair": (noise(torch.bfloat16, 3, 2).t(), 7),
    }


def assert_same(got, want, place="state"):
    if isinstance(want, torch.Tensor):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), place
        assert _bytes_of(got) == _bytes_of(want), place
        return
    assert type(got) is type(want), place
    for attribute in ("maxlen", "default_factory", "tzinfo"):
        assert getattr(got, attribute, None) == getattr(want, attribute, None), place
    if isinstance(want, dict):
        assert got.keys() == want.keys(), place
        for key in want:
            assert_same(got[key], want[key], f"{place}.{key}")
    elif isinstance(want, argparse.Namespace | types.SimpleNamespace):
        assert_same(vars(got), vars(want), place)
    elif isinstance(want, io.BytesIO):
        assert (got.getvalue(), got.tell()) == (want.getvalue(), want.tell()), place
    elif isinstance(want, list | tuple | collections.deque):
        for position, (a, b) in enumerate(zip(got, want, strict=True)):
            assert_same(a, b, f"{place}.{position}")
    elif isinstance(want, np.ndarray):
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        assert got == want, place


def _bytes_of(tensor):
    tensor = tensor.detach().resolve_conj()
    if tensor.itemsize == 1:
        tensor = tensor.view(torch.uint8)
    return tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes()


def _load_with_stock_dcp(folder):
    """The whole checkpoint, as stock torch rebuilds it from the metadata alone."""
    from torch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner
    from torch.distributed.checkpoint.state_dict_loader import _load_state_dict

    state = {}
    reader = dcp.FileSystemReader(folder)
    _load_state_dict(state, reader, planner=_EmptyStateDictLoadPlanner(), no_dist=True)
    if optimizer := state.get("optimizer"):  # DCP made its keys text.
        params = {str(key): key for group in optimizer["param_groups"] for key in group["params"]}
        optimizer["state"] = {params[key]: value for key, value in optimizer["state"].items()}
    return state


def save_with_stock(state, path):
    """The suffix of `path` chooses the format."""
    if path.suffix == ".safetensors":
        copies = {name: tensor.contiguous().clone() for name, tensor in state.items()}
        safetensors.torch.save_file(copies, path)
    elif path.suffix == ".pt":
        torch.save(state, path)
    else:
        dcp.save(state, checkpoint_id=path, no_dist=True)
    return path


def load_with_stock(path):
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    if path.suffix == ".pt":
        return torch.load(path, weights_only=False)
    return _load_with_stock_dcp(path)
