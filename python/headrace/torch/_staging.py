"""Copies tiles to the tensors that cannot take stored bytes as they are."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch

from headrace._load import BoxTile, RunTile
from headrace._torch_threads import threads_at_most
from headrace.torch._pinned import host_bytes

# The benchmark sets this to measure, on the CPU, the path of tensors on a GPU.
forced = False
# More would only wait for each other to let go of the GIL.
_MOST_THREADS = 8


class Staged(NamedTuple):
    """A target that arrives in tiles."""

    dtype: torch.dtype  # As stored.
    packing: int  # Stored elements in each of torch's, along the last dimension.
    # Takes a tile and its origin in the stored tensor. It may queue a copy on the current stream.
    write: Callable[[torch.Tensor, Sequence[int]], None]
    flat: torch.Tensor | None = None  # All of a contiguous target, in one dimension.


def part_of(tensor: torch.Tensor, origin: Iterable[int], shape: Iterable[int]) -> torch.Tensor:
    for dimension, (start, size) in enumerate(zip(origin, shape, strict=True)):
        if size != tensor.size(dimension):
            tensor = tensor.narrow(dimension, start, size)
    return tensor


def _copy(tile: torch.Tensor, destination: torch.Tensor) -> None:
    on_gpu = destination.is_cuda
    if destination.dtype != tile.dtype:
        # A GPU converts faster than the host, and needs no temporary there.
        if not destination.is_cpu:
            tile = tile.to(destination.device, non_blocking=on_gpu)
    elif tile.itemsize == 1 and type(destination) is torch.Tensor and not destination.is_neg():
        # Not every one-byte dtype has a copy kernel.
        tile, destination = tile.view(torch.uint8), destination.view(torch.uint8)
    destination.copy_(tile, non_blocking=on_gpu)


def copy_tile(tile: torch.Tensor, destination: torch.Tensor) -> None:
    with torch.inference_mode(destination.is_inference()):
        _copy(tile, destination)


class Stager:
    """Lends buffers to the core, and empties the full blocks of them while others are filled.

    For `gpus` the buffers are pinned, and the copies run on streams of the stager's own, after all
    that the caller has queued so far.
    """

    def __init__(
        self, targets: dict[int, Staged], gpus: Iterable[torch.device], gathers: bool
    ) -> None:
        self.gathers = gathers
        self._targets = targets
        self._buffers: dict[int, dict[torch.dtype, torch.Tensor]] = {}  # Each as every dtype.
        self._streams = [torch.cuda.Stream(gpu) for gpu in gpus]
        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream(stream.device))
        self._gpu = self._streams[0].device if self._streams else None
        # A GPU needs one thread to queue its copies, and a subclass's own code may bear no more.
        on_cpu = all(each.flat is not None and each.flat.is_cpu for each in targets.values())
        self.threads = min(torch.get_num_threads(), _MOST_THREADS) if on_cpu else 1

    def allocate(self, size: int) -> int:
        buffer = host_bytes(size, self._gpu)
        self._buffers[buffer.data_ptr()] = {torch.uint8: buffer}
        return buffer.data_ptr()

    def free(self, address: int) -> None:
        del self._buffers[address]

    def commit(self, runs: list[RunTile], boxes: list[BoxTile]) -> None:
        with torch.cuda.device(self._gpu or -1), contextlib.ExitStack() as stack:
            stack.enter_context(
                threads_at_most(max(torch.get_num_threads() // 2 // self.threads, 1))
            )
            for stream in self._streams:
                stack.enter_context(torch.cuda.stream(stream))
                stack.callback(stream.synchronize)
            # Runs are nearly all of a load, and this mode halves the cost of slicing.
            with torch.inference_mode():
                for target, buffer, offset, first, count in runs:
                    dtype, packing, _, flat = self._targets[target]
                    assert flat is not None
                    tile = self._elements(buffer, offset, dtype, count // packing)
                    _copy(tile, flat.narrow(0, first // packing, count // packing))
            for target, buffer, offset, origin, shape in boxes:
                dtype, packing, write, _ = self._targets[target]
                if packing != 1:
                    origin[-1] //= packing
                    shape[-1] //= packing
                write(self._elements(buffer, offset, dtype, math.prod(shape)).view(shape), origin)

    def _elements(self, buffer: int, offset: int, dtype: torch.dtype, count: int) -> torch.Tensor:
        views = self._buffers[buffer]
        if dtype not in views:
            whole = views[torch.uint8]
            with torch.inference_mode(False):
                views[dtype] = whole[: len(whole) - len(whole) % dtype.itemsize].view(dtype)
        return views[dtype].narrow(0, offset // dtype.itemsize, count)
