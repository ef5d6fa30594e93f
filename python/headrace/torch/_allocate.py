"""New tensors to load into."""

import ctypes
import mmap
from collections.abc import Sequence

import torch

_HUGE_PAGE = 2 << 20

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """As torch.empty, but on huge pages: first touching small ones costs more than the transfer.

    The memory is torch's own, since only then can the storage be resized, as FSDP does.
    """
    tensor = torch.empty(shape, dtype=dtype, device=device)
    if tensor.is_cpu and tensor.nbytes >= _HUGE_PAGE:
        lead = tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() - lead, lead + tensor.nbytes, mmap.MADV_HUGEPAGE)
    return tensor
