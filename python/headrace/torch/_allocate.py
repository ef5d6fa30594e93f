"""New tensors to load into."""

import ctypes
import mmap
from collections.abc import Sequence

import torch

_HUGE_PAGE = 2 << 20

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def prefer_huge_pages(tensor: torch.Tensor, span: int) -> None:
    """For `span` bytes from its first: first touching small pages costs more than the transfer."""
    if tensor.is_cpu and span >= _HUGE_PAGE:
        lead = tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() - lead, lead + span, mmap.MADV_HUGEPAGE)


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """As torch.empty, but on huge pages.

    The memory is torch's own, since only then can the storage be resized, as FSDP does.
    """
    tensor = torch.empty(shape, dtype=dtype, device=device)
    prefer_huge_pages(tensor, tensor.nbytes)
    return tensor
