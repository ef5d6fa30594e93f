"""Every private name of torch that Headrace uses. One that is gone fails here, by name."""

import torch

from headrace._errors import needs_internals

with needs_internals("torch", torch.__version__):
    from torch.distributed._shard.sharded_tensor import ShardedTensor
    from torch.distributed.checkpoint.filesystem import _StorageInfo as StorageInfo

__all__ = ["ShardedTensor", "StorageInfo", "storage_identity", "untyped_storage"]


def storage_identity(storage: torch.UntypedStorage) -> int:
    """Equal for the views of one storage, even an empty one."""
    with needs_internals("torch", torch.__version__):
        return storage._cdata


def untyped_storage(storage: torch.TypedStorage) -> tuple[torch.UntypedStorage, type, int]:
    """Its bytes, and the class and element count that torch.save names it by."""
    with needs_internals("torch", torch.__version__):
        kind = getattr(torch, storage._pickle_storage_type())
        return storage._untyped_storage, kind, storage._size()
