"""Every private name of Lightning that Headrace uses. One that is gone fails here, by name."""

import functools
from collections.abc import Callable
from typing import Any

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import fsdp, model_parallel

from headrace._errors import UsageError, needs_internals

_major, _minor = map(int, lightning.__version__.split(".")[:2])
if _major != 2 or _minor < 6:
    raise UsageError(
        f"Headrace does not know Lightning {lightning.__version__}; install 'lightning>=2.6,<3', "
        "or upgrade Headrace"
    )

with needs_internals("Lightning", lightning.__version__):
    from lightning.fabric.utilities.load import _METADATA_FILENAME as SHARDED_REST_NAME

__all__ = ["SHARDED_REST_NAME", "wrap_method", "wrap_search_for_last", "wrap_tensor_saves"]


def wrap_method(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets Lightning's own function first."""
    with needs_internals("Lightning", lightning.__version__):
        stock = getattr(owner, name)
    setattr(owner, name, functools.wraps(stock)(lambda *a, **k: wrapper(stock, *a, **k)))


def wrap_search_for_last(wrapper: Callable[..., set[str]]) -> None:
    """Of `(callback, trainer)`, which gives the candidates for ckpt_path="last"."""
    wrap_method(ModelCheckpoint, "_find_last_checkpoints", wrapper)


def wrap_tensor_saves(wrapper: Callable[..., None]) -> None:
    """Of `(state, path)`, by which the sharded strategies call DCP."""
    for module in (fsdp, model_parallel):
        wrap_method(module, "_distributed_checkpoint_save", wrapper)
