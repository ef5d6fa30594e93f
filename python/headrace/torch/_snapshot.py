"""The copy of a state dict that `dcp.async_save` saves in the background."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from headrace.torch._allocate import allocate
from headrace.torch._internals import ShardedTensor, with_local_tensor
from headrace.torch._shards import is_checkpointable, local_tensor, memory_of
from headrace.torch._sources import is_dense, resolved

_PLACEMENT_FIELDS = ("global_shape", "global_offsets", "local_offsets", "local_sizes")


class _PlacedTensor(torch.nn.Parameter):
    """Keeps its attributes on the way to another process, which a plain tensor does not."""


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)


def _host_copy_of(tensor: torch.Tensor) -> torch.Tensor:
    if is_dense(tensor) and tensor.is_contiguous():
        return allocate(tensor.shape, tensor.dtype, torch.device("cpu")).copy_(tensor)
    return tensor.to("cpu", copy=True)


def _copy_to_host(tensor: Any, copies: dict[object, torch.Tensor]) -> torch.Tensor:
    if isinstance(tensor, ShardedTensor):
        if all(shard.tensor.is_cpu for shard in tensor.local_shards()):
            return copy.deepcopy(tensor) if tensor.local_shards() else tensor
        return tensor.to(device="cpu")
    if isinstance(tensor, DTensor):
        if is_dense(local := local_tensor(tensor)):
            return with_local_tensor(tensor, _copy_to_host(local, copies))
        return tensor.detach().to("cpu", copy=True)
    if is_checkpointable(tensor):
        buffer = _copy_to_host(tensor.detach().as_subclass(torch.Tensor), copies)
        placed = _PlacedTensor(buffer, requires_grad=False)
        for name in _PLACEMENT_FIELDS:
            setattr(placed, name, getattr(tensor, name))
        return placed
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        # Its class may tell DCP how to save it, and moving it need not keep its class.
        moved = tensor.detach().to("cpu", copy=True)
        if type(moved) is not type(tensor):
            return copy.deepcopy(tensor)
    else:
        key = memory_of(tensor), tensor.is_conj(), tensor.is_neg()
        if key not in copies:
            copies[key] = _host_copy_of(resolved(tensor.detach()))
        moved = copies[key].detach()
    vars(moved).update(vars(tensor) | vars(moved))
    return moved


def snapshot(state_dict: dict[str, Any]) -> dict[str, Any]:
    """A deep copy with its tensors in host memory. Tied tensors are copied once."""
    copies: dict[object, torch.Tensor] = {}
    tensors = {id(tensor): tensor for tensor in _tensors_in(state_dict)}
    done = {key: _copy_to_host(tensor, copies) for key, tensor in tensors.items()}
    return copy.deepcopy(state_dict, done)
