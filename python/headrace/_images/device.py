"""Batches as torch tensors on a device."""

from functools import cached_property
from typing import Any

from headrace._errors import UsageError, needs_extra

with needs_extra("torch"):
    import torch

    from headrace.torch._pinned import host_bytes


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


class Uploader:
    """Copies from pinned memory to a GPU on a stream of its own, so that the copies overlap the
    step that the GPU is still computing."""

    def __init__(self, gpu: torch.device) -> None:
        self._gpu = gpu

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """Made late, since it starts a context on the GPU."""
        return torch.cuda.Stream(self._gpu)

    def allocate(self, size: int) -> tuple[torch.Tensor, Any]:
        """Pinned bytes for the decoders, as a tensor and as an array."""
        pinned = host_bytes(size, self._gpu)
        return pinned, pinned.numpy()

    def pin(self, array: Any) -> torch.Tensor:
        source = torch.from_numpy(array)
        return host_bytes(source.nbytes, self._gpu).view(source.dtype).copy_(source)

    def upload(self, sources: list[torch.Tensor]) -> list[torch.Tensor]:
        """Copies that are ready for the caller's stream.

        The sources may be dropped at once if they are views of what `host_bytes` gave. After a
        round trip through NumPy, the pool would not know that it must wait for the copy.
        """
        # Leaving a stream selects the thread's own device, which would start a context there.
        with torch.cuda.device(self._gpu), torch.cuda.stream(self._stream):
            copies = [source.to(self._gpu, non_blocking=True) for source in sources]
        consumer = torch.cuda.current_stream(self._gpu)
        consumer.wait_stream(self._stream)
        for copy in copies:
            # Its memory must not go to the next upload while the consumer's kernels read it.
            copy.record_stream(consumer)
        return copies


class TensorMaker:
    """Turns a batch's flat arrays into tensors on one device; on the CPU, without a copy."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self.choose_device()

    def choose_device(self) -> None:
        """Takes "cuda" for the device that is current now."""
        device = parse_device(self._device)
        self._uploader = Uploader(device) if device.type == "cuda" else None
        self.allocate = self._uploader.allocate if self._uploader else None
        """Gives the memory that a batch is decoded into, in place of the loader's own pool."""

    def __call__(self, arrays: list[Any]) -> list[torch.Tensor]:
        """The first is the images' bytes, as a tensor if `allocate` gave them."""
        if self._uploader:
            return self._uploader.upload([arrays[0], *map(self._uploader.pin, arrays[1:])])
        return [torch.from_numpy(array) for array in arrays]
