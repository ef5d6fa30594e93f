"""Every private name of torch that Headrace uses. One that is gone fails here, by name."""

import datetime
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.tensor import DTensor

from headrace._errors import needs_internals

with needs_internals("torch", torch.__version__):
    from torch.distributed._shard.sharded_tensor import ShardedTensor
    from torch.distributed.checkpoint.filesystem import _StorageInfo as StorageInfo
    from torch.utils._mode_utils import no_dispatch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_map_only as map_instances

    _make_wrapper_subclass = torch.Tensor._make_wrapper_subclass

__all__ = [
    "ShardedTensor",
    "StorageInfo",
    "TorchDispatchMode",
    "backend_timeout",
    "hollow_tensor",
    "map_instances",
    "restride_hollow",
    "storage_identity",
    "untyped_storage",
    "with_local_tensor",
    "wrap_process_saves",
    "wrap_storage_setup",
]


def backend_timeout(group: dist.ProcessGroup, device: torch.device) -> datetime.timedelta:
    """How long the group's collectives on `device` wait."""
    with needs_internals("torch", torch.__version__):
        backend: Any = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # Under TORCH_DISTRIBUTED_DEBUG=DETAIL.
        # MPI, for one, has no timeout. In torch 2.16 the backend "nccl" calls itself "nccl2".
        if backend.name() not in ("gloo", "nccl", "nccl2"):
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


def wrap_storage_setup(wrapper: Callable[..., Any]) -> None:
    """Of the function by which DCP chooses a reader or writer, which `wrapper` gets first."""
    modules: list[Any] = [state_dict_saver, state_dict_loader]
    with needs_internals("torch", torch.__version__):
        stock = [module._storage_setup for module in modules]
    for module, function in zip(modules, stock, strict=True):
        module._storage_setup = functools.partial(wrapper, function)


def wrap_process_saves(wrapper: Callable[..., Any]) -> None:
    """Likewise, of the method that hands an `async_save` to another process."""
    if hasattr(state_dict_saver, "AsyncCheckpointerType"):  # From torch 2.7.
        with needs_internals("torch", torch.__version__):
            executor: Any = state_dict_saver._ProcessBasedAsyncCheckpointExecutor
            stock = executor.execute_save
        executor.execute_save = lambda *args, **kwargs: wrapper(stock, *args, **kwargs)


def with_local_tensor(tensor: DTensor, local: torch.Tensor) -> DTensor:
    """`DTensor.from_local` would move `local` to the mesh's device."""
    with needs_internals("torch", torch.__version__):
        return DTensor(local, tensor._spec, requires_grad=False)


def hollow_tensor(cls: Any, like: torch.Tensor, device: torch.device) -> Any:
    """An instance of a tensor subclass that has the layout of `like`, and no memory."""
    return _make_wrapper_subclass(
        cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device=device
    )


def restride_hollow(hollow: torch.Tensor, like: torch.Tensor) -> None:
    with no_dispatch():
        hollow.as_strided_(like.shape, like.stride(), like.storage_offset())
