"""Hands tensors to the writers of the core."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeGuard

import torch

from headrace import _core
from headrace._errors import UsageError
from headrace._torch_threads import threads_at_most
from headrace.torch import _staging
from headrace.torch._pinned import host_bytes

FillTarget = tuple[str, list[int], list[int], memoryview]  # Name, origin, shape and memory.

DEFAULT_MEMORY_BUDGET = 128 << 20
# With this many times the staged bytes, the core stages them all at once.
_BLOCKS = 8


def is_dense(tensor: object) -> TypeGuard[torch.Tensor]:
    """Whether its elements are all there is to save."""
    return (
        isinstance(tensor, torch.Tensor)
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
    )


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """Without a lazy conjugation or negation, which torch's copy from a GPU can lose."""
    return tensor.resolve_conj().resolve_neg() if tensor.is_cuda else tensor


def _can_send_in_place(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    return is_plain and tensor.is_cpu and not _staging.forced


def _wait_for(devices: set[torch.device]) -> None:
    for device in devices:
        torch.cuda.current_stream(device).synchronize()


@contextmanager
def sources_of(tensors: Mapping[str, torch.Tensor], memory_budget: int) -> Iterator[_core.Sources]:
    """Tensors on a device, or not contiguous, go through blocks within `memory_budget`."""
    if memory_budget < 1:
        raise UsageError(f"memory_budget is a positive number of bytes, not {memory_budget}")
    sources = _core.Sources()
    staged = {}
    for name, tensor in tensors.items():
        in_place = _can_send_in_place(tensor)
        sources.add(name, str(tensor.dtype), tensor.shape, tensor.data_ptr() if in_place else 0)
        if not in_place:
            # Not every one-byte dtype has a copy kernel.
            is_byte = tensor.itemsize == 1 and not tensor.is_neg()
            staged[name] = tensor.detach().view(torch.uint8) if is_byte else tensor.detach()
    gpus = {tensor.device for tensor in staged.values() if tensor.is_cuda}

    def fill(targets: list[FillTarget]) -> None:
        with threads_at_most(max(torch.get_num_threads() // 2, 1)):
            for name, origin, shape, memory in targets:
                part = resolved(_staging.part_of(staged[name], origin, shape))
                target = torch.frombuffer(memory, dtype=part.dtype).view(shape)
                target.copy_(part, non_blocking=part.is_cuda)
        _wait_for(gpus)

    if staged:
        # `fill` runs on another thread, whose streams would not wait for the caller's.
        _wait_for(gpus)
        size = min(memory_budget, _BLOCKS * sum(tensor.nbytes + 1024 for tensor in staged.values()))
        # Pinning rounds up to a power of two. A Writer's few plain values must not halve the size.
        if gpus and (pinned := 1 << (size - 1).bit_length()) > memory_budget + memory_budget // 64:
            size = pinned // 2
        blocks = host_bytes(size, next(iter(gpus), None))
        sources.stage_through(fill, blocks.data_ptr(), size)
    yield sources
