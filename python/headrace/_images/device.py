"""Batches as torch tensors on a device."""

import itertools
from collections.abc import Callable
from typing import Any

from headrace._errors import UsageError, needs_extra

with needs_extra("torch"):
    import torch

SLOTS = 4
SLOT_BYTES = 16 << 20


def parse_device(device: Any) -> torch.device:
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    if parsed is None or parsed.type not in ("cpu", "cuda"):
        raise UsageError(f"device is {device!r}; choose from 'cpu', 'cuda' and 'cuda:N'")
    if parsed.type == "cpu":
        return parsed
    if (parsed.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device is '{parsed}', but torch sees {torch.cuda.device_count()} CUDA devices; "
            "check CUDA_VISIBLE_DEVICES and torch's build"
        )
    return parsed if parsed.index is not None else torch.device("cuda", torch.cuda.current_device())


class UploadRing:
    """Copies to a GPU through a few pinned buffers, on a stream of its own, so that the copies
    overlap the step that the GPU is still computing."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._streams = torch.get_device_module(device)
        with torch.inference_mode(False):
            buffers = torch.empty(
                (SLOTS, SLOT_BYTES), dtype=torch.uint8, pin_memory=device.type == "cuda"
            )
        self._slots = itertools.cycle([(buffer, self._streams.Event()) for buffer in buffers])
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else torch.cpu.Stream()

    def upload(self, sources: list[torch.Tensor]) -> list[torch.Tensor]:
        """Copies of flat tensors, ready for the caller's stream. The sources are free at once."""
        with self._streams.stream(self._stream):
            copies = [torch.empty_like(source, device=self._device) for source in sources]
            room = 0
            for source, copy in zip(sources, copies, strict=True):
                pieces = (flat.view(torch.uint8).split(SLOT_BYTES) for flat in (source, copy))
                for piece, destination in zip(*pieces, strict=True):
                    if len(piece) > room:
                        buffer, sent = next(self._slots)
                        sent.synchronize()
                        room = SLOT_BYTES
                    staged = buffer[SLOT_BYTES - room :][: len(piece)]
                    room -= len(piece)
                    staged.numpy()[:] = piece.numpy()
                    destination.copy_(staged, non_blocking=True)
                    sent.record(self._stream)
        consumer = self._streams.current_stream(self._device)
        consumer.wait_stream(self._stream)
        for copy in copies:
            if copy.is_cuda:
                # Its memory must not go to the next upload while the consumer's kernels read it.
                copy.record_stream(consumer)
        return copies


class TensorMaker:
    """Turns a batch's flat arrays into tensors on one device; on the CPU, without a copy."""

    allocate: Callable[[int], Any] | None = None
    """Gives the flat bytes that a batch is decoded into, in place of the loader's own pool."""

    def __init__(self, device: Any, dtype: str, shape: tuple[int, ...]) -> None:
        device = parse_device(device)
        self._dtype = getattr(torch, dtype)
        self._shape = shape
        self._ring = UploadRing(device) if device.type == "cuda" else None

    def __call__(self, arrays: list[Any]) -> list[torch.Tensor]:
        """The first array is the images' bytes."""
        tensors = [torch.from_numpy(array) for array in arrays]
        images, *rest = self._ring.upload(tensors) if self._ring else tensors
        return [images.view(self._dtype).view(-1, *self._shape), *rest]
