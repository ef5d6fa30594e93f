"""The host memory through which loads, saves and image batches reach a GPU."""

import torch


def host_bytes(size: int, gpu: torch.device | None) -> torch.Tensor:
    """Uninitialised bytes, pinned if they are for a `gpu`.

    All pinned memory comes from torch's one pool, which rounds a size up to a power of two, and
    lends it again only once the copies from it have ended.
    """
    # Pinning on a thread that has selected no device would start a context on the first.
    with torch.inference_mode(False), torch.cuda.device(gpu or -1):
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=gpu is not None)
