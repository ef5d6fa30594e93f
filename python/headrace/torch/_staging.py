"""The ring of host buffers for tensors that cannot take stored bytes as they are."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch

from headrace._load import Tile


class Staged(NamedTuple):
    """A target that arrives in tiles."""

    dtype: torch.dtype  # As stored.
    packing: int  # Stored elements in each of torch's, along the last dimension.
    # Takes a tile and its origin in the stored tensor. It may queue a copy on the current stream.
    write: Callable[[torch.Tensor, Sequence[int]], None]


def part_of(tensor: torch.Tensor, origin: Iterable[int], shape: Iterable[int]) -> torch.Tensor:
    for dimension, (start, size) in enumerate(zip(origin, shape, strict=True)):
        if size != tensor.size(dimension):
            tensor = tensor.narrow(dimension, start, size)
    return tensor


def copy_tile(tile: torch.Tensor, destination: torch.Tensor) -> None:
    with torch.inference_mode(destination.is_inference()):
        if destination.dtype != tile.dtype:
            # A GPU converts faster than the host, and needs no temporary there.
            tile = tile.to(destination.device, non_blocking=destination.is_cuda)
        elif tile.itemsize == 1 and type(destination) is torch.Tensor and not destination.is_neg():
            # Not every one-byte dtype has a copy kernel.
            tile, destination = tile.view(torch.uint8), destination.view(torch.uint8)
        destination.copy_(tile, non_blocking=destination.is_cuda)


class Ring:
    """Lends buffers to the core and empties them, while the network fills the other buffers.

    For `gpus` the buffers are pinned, and the copies run on streams of the ring's own, after all
    that the caller has queued so far.
    """

    def __init__(self, targets: dict[int, Staged], gpus: Iterable[torch.device]) -> None:
        self._targets = targets
        self._free: list[torch.Tensor] = []
        self._lent: deque[torch.Tensor] = deque()
        self._streams = [torch.cuda.Stream(gpu) for gpu in gpus]
        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream(stream.device))
        # On the load's thread the current GPU is the first, where pinning would start a context.
        self._gpu = self._streams[0].device if self._streams else -1

    def acquire(self, size: int) -> int:
        buffer = self._free.pop() if self._free else None
        if buffer is None or len(buffer) < size:
            with torch.cuda.device(self._gpu):
                pinned = bool(self._streams)
                buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        self._lent.append(buffer)
        return buffer.data_ptr()

    def commit(self, tiles: list[Tile]) -> None:
        buffer = self._lent.popleft()
        with torch.cuda.device(self._gpu), contextlib.ExitStack() as stack:
            for stream in self._streams:
                stack.enter_context(torch.cuda.stream(stream))
                stack.callback(stream.synchronize)
            for target, origin, shape, offset in tiles:
                dtype, packing, write = self._targets[target]
                if packing != 1:
                    origin[-1] //= packing
                    shape[-1] //= packing
                stored = buffer[offset : offset + math.prod(shape) * dtype.itemsize]
                write(stored.view(dtype).view(shape), origin)
        self._free.append(buffer)
