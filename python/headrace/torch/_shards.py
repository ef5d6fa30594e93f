"""Which boxes of a distributed tensor a rank holds."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.tensor import DTensor

from headrace._errors import UsageError
from headrace.torch._internals import ShardedTensor, storage_identity
from headrace.torch._staging import part_of

# Indices along one dimension, in the order in which a local tensor holds them.
Runs = list[range]
Shard = tuple[Sequence[int], torch.Tensor]

# Those of torch's protocol `CheckpointableTensor`, which older releases lack.
_CHECKPOINTABLE_FIELDS = ("global_shape", "global_offsets", "local_offsets", "local_sizes")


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


def is_checkpointable(tensor: torch.Tensor) -> bool:
    """Whether it is a `CheckpointableTensor`: a buffer that says which shards it holds."""
    return all(hasattr(tensor, field) for field in _CHECKPOINTABLE_FIELDS)


def whole_shape(tensor: Any) -> list[int]:
    """That of the tensor of which this may be a part."""
    return list(tensor.global_shape if is_checkpointable(tensor) else tensor.shape)


def _fits(origin: Sequence[int], shape: Sequence[int], within: Sequence[int]) -> bool:
    return len(origin) == len(shape) == len(within) and all(
        0 <= start <= start + size <= bound
        for start, size, bound in zip(origin, shape, within, strict=True)
    )


def _shards_of_checkpointable(tensor: Any) -> Iterator[Shard]:
    fields = tensor.global_offsets, tensor.local_offsets, tensor.local_sizes
    if len(set(map(len, fields))) > 1:
        raise UsageError("has different numbers of global_offsets, local_offsets and local_sizes")
    for origin, start, shape in zip(*fields, strict=True):
        if not (_fits(origin, shape, tensor.global_shape) and _fits(start, shape, tensor.shape)):
            raise UsageError(
                f"has a shard of {list(shape)} that does not fit at {list(origin)} of "
                f"{list(tensor.global_shape)} and at {list(start)} of its own {list(tensor.shape)}"
            )
        yield origin, part_of(tensor.detach(), start, shape)


def _shards_by_hooks(name: str, tensor: Any) -> Iterator[Shard]:
    """Of a subclass that describes its own shards to DCP."""
    for number, chunk in enumerate(tensor.__create_chunk_list__()):
        yield chunk.offsets, tensor.__get_tensor_shard__(MetadataIndex(name, chunk.offsets, number))


def shards_of(name: str, tensor: torch.Tensor) -> list[Shard]:
    """Views of this rank's memory, each with its origin in the whole tensor."""
    if isinstance(tensor, ShardedTensor):
        return [(shard.metadata.shard_offsets, shard.tensor) for shard in tensor.local_shards()]
    if isinstance(tensor, DTensor):
        kind, shards = "DTensor", _shards_of_dtensor(tensor)
    elif hasattr(tensor, "__create_chunk_list__"):
        kind, shards = type(tensor).__name__, _shards_by_hooks(name, tensor)
    elif is_checkpointable(tensor):
        kind, shards = "CheckpointableTensor", _shards_of_checkpointable(tensor)
    else:
        return [((0,) * tensor.ndim, tensor)]
    try:
        return list(shards)
    except UsageError as error:
        raise UsageError(f"the {kind} for '{name}' {error}") from None


def memory_of(tensor: torch.Tensor) -> object:
    """Equal for tied tensors, which are one view of one storage."""
    local = local_tensor(tensor)
    if type(local) not in (torch.Tensor, torch.nn.Parameter) or local.layout != torch.strided:
        return id(tensor)
    view = local.storage_offset(), local.shape, local.stride(), local.dtype
    # One flat buffer may hold the shards of many tensors.
    shards = repr([getattr(tensor, field, None) for field in _CHECKPOINTABLE_FIELDS])
    return storage_identity(local.untyped_storage()), view, shards
