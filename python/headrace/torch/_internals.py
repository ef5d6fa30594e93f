"""Every private name of torch that Headrace uses. One that is gone fails here, by name."""

import datetime
from typing import Any

import torch
import torch.distributed as dist

from headrace._errors import needs_internals

with needs_internals("torch", torch.__version__):
    from torch.distributed._shard.sharded_tensor import ShardedTensor
    from torch.distributed.checkpoint.filesystem import _StorageInfo as StorageInfo

__all__ = ["ShardedTensor", "StorageInfo", "backend_timeout", "storage_identity", "untyped_storage"]


def backend_timeout(group: dist.ProcessGroup, device: torch.device) -> datetime.timedelta:
    """How long the group's collectives on `device` wait."""
    with needs_internals("torch", torch.__version__):
        backend: Any = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # Under TORCH_DISTRIBUTED_DEBUG=DETAIL.
        if backend.name() not in ("gloo", "nccl"):  # MPI, for one, has no timeout.
            return dist.default_pg_timeout
        return backend.options._timeout


def storage_identity(storage: torch.UntypedStorage) -> int:
    """Equal for the views of one storage, even an empty one."""
    with needs_internals("torch", torch.__version__):
        return storage._cdata


def untyped_storage(storage: torch.TypedStorage) -> tuple[torch.UntypedStorage, type, int]:
    """Its bytes, and the class and element count that torch.save names it by."""
    with needs_internals("torch", torch.__version__):
        kind = getattr(torch, storage._pickle_storage_type())
        return storage._untyped_storage, kind, storage._size()
