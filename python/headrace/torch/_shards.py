"""Which boxes of a distributed tensor a rank holds."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from headrace._errors import UsageError
from headrace.torch._internals import ShardedTensor, storage_identity
from headrace.torch._staging import part_of

# Indices along one dimension, in the order in which a local tensor holds them.
Runs = list[range]
Shard = tuple[Sequence[int], torch.Tensor]


def _chunk(runs: Runs, count: int, index: int) -> Runs:
    """As torch.chunk, where the last chunks may be empty."""
    size = -(-sum(map(len, runs)) // count)
    start, kept = index * size, []
    for run in runs:
        if part := run[max(start, 0) : max(start + size, 0)]:
            kept.append(part)
        start -= len(run)
    return kept


def _runs_of(tensor: DTensor, coordinate: Sequence[int]) -> list[Runs]:
    runs = [[range(size)] for size in tensor.shape]
    placement: Any
    for axis, placement in enumerate(tensor.placements):
        if placement.is_replicate():
            continue
        if not hasattr(placement, "dim"):
            raise UsageError(f"is placed as {placement}; only shards and replicas can be loaded")
        # FSDP over tensor parallelism takes its chunk of each of the other's.
        outer = getattr(placement, "split_factor", 1)
        parts = [_chunk(runs[placement.dim], outer, index) for index in range(outer)]
        count = tensor.device_mesh.size(axis)
        runs[placement.dim] = [
            run for part in parts for run in _chunk(part, count, coordinate[axis])
        ]
    return runs


def _shards_of_dtensor(tensor: DTensor) -> Iterator[Shard]:
    coordinate = tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return
    runs = _runs_of(tensor, coordinate)
    local = local_tensor(tensor)
    expected = [sum(map(len, each)) for each in runs]
    if list(local.shape) != expected and (local.numel() or all(expected)):
        raise UsageError(
            f"holds {list(local.shape)} on this rank, but its placements give it {expected}"
        )
    starts = [itertools.accumulate(map(len, each), initial=0) for each in runs]
    for box in itertools.product(*map(zip, runs, starts)):
        view = part_of(local, (start for _, start in box), (len(run) for run, _ in box))
        yield [run.start for run, _ in box], view


def local_tensor(tensor: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return tensor.to_local().detach() if isinstance(tensor, DTensor) else tensor


def shards_of(name: str, tensor: torch.Tensor) -> list[Shard]:
    """Views of this rank's memory, each with its origin in the whole tensor."""
    if isinstance(tensor, ShardedTensor):
        return [(shard.metadata.shard_offsets, shard.tensor) for shard in tensor.local_shards()]
    if not isinstance(tensor, DTensor):
        return [((0,) * tensor.ndim, tensor)]
    try:
        return list(_shards_of_dtensor(tensor))
    except UsageError as error:
        raise UsageError(f"the DTensor for '{name}' {error}") from None


def memory_of(tensor: torch.Tensor) -> object:
    """Equal for tied tensors, which are one view of one storage."""
    local = local_tensor(tensor)
    if type(local) not in (torch.Tensor, torch.nn.Parameter) or local.layout != torch.strided:
        return id(tensor)
    view = local.storage_offset(), local.shape, local.stride(), local.dtype
    return storage_identity(local.untyped_storage()), view
