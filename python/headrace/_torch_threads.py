"""Limits torch's threads on one of ours. They spin between operations, on the sockets' cores."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator

import torch


@functools.cache
def _torch_library() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)


@contextlib.contextmanager
def threads_at_most(count: int) -> Iterator[None]:
    """For the calling thread alone; torch.set_num_threads would change the others' count too."""
    before = torch.get_num_threads()
    if before <= count or not torch.backends.openmp.is_available():
        yield
        return
    _torch_library().omp_set_num_threads(count)
    try:
        yield
    finally:
        _torch_library().omp_set_num_threads(before)
