"""The plain values and the nesting of a checkpoint."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from headrace import _core


def _make_tensor(kind: str, dtype: str, shape: tuple[int, ...], data: bytes) -> object:
    if kind:
        array = np.frombuffer(data, dtype).reshape(shape) if data else np.zeros(shape, dtype)
        return array.copy() if kind == "numpy.ndarray" else array[()]
    if dtype == "float4_e2m1fn":
        dtype, shape = "float4_e2m1fn_x2", (*shape[:-1], shape[-1] // 2)
    tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
    if data:  # Not through `numpy()`, after which a storage can never be resized.
        tensor.view(-1).view(torch.uint8).copy_(
            torch.frombuffer(bytearray(data), dtype=torch.uint8)
        )
    return tensor


def read_values(
    checkpoint: _core.Checkpoint,
    names: Iterable[str],
    counters: _core.IoCounters,
    skip_unknown: bool = False,
) -> dict[str, Any]:
    """Plain values by flat name. One of an unknown class is an error, or else is left out."""
    return _core.read_values(checkpoint, list(names), skip_unknown, _make_tensor, counters)


def nest(checkpoint: _core.Checkpoint, leaves: dict[str, Any]) -> Any:
    """Puts `leaves` in their saved places. Others are left out of dicts and are None in lists."""
    return _core.nest(checkpoint, leaves, _make_tensor)


def value_archives(
    checkpoint: _core.Checkpoint,
    names: Iterable[str],
    counters: _core.IoCounters,
    trusted: bool = False,
) -> dict[str, bytes]:
    """Plain values as torch.save writes them. Unless `trusted`, loading one runs no stored code."""
    names = list(names)
    archives = {}
    if trusted:
        stored = _core.read_value_archives(checkpoint, names, counters)
        archives = {name: data for name, data in zip(names, stored, strict=True) if data}
    rest = [name for name in names if name not in archives]
    for name, value in read_values(checkpoint, rest, counters).items():
        stream = io.BytesIO()
        torch.save(value, stream)
        archives[name] = stream.getvalue()
    return archives
