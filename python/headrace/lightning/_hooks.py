"""The places where Lightning goes around a plug-in: "last", and the sharded strategies.

A sharded strategy gives the tensors to DCP, and keeps the rest, such as the step count, in one more
file. It passes the URL through pathlib, so it takes that file to lie in a local folder
"s3:/bucket/...". The hooks carry the file between that folder and the bucket.
"""

import contextlib
import contextvars
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import fsspec
import torch
import torch.distributed.checkpoint as dcp
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy

import headrace as hr
import headrace.torch as hrt
from headrace._open import Url
from headrace._urls import own_url
from headrace.lightning import _internals
from headrace.lightning._internals import SHARDED_REST_NAME
from headrace.lightning._plugin import CheckpointIO
from headrace.torch._install import installed

_DCP_METADATA_NAME = ".metadata"
# The rest's file is copied into the DCP checkpoint under this key. One commit then replaces both,
# and no kill can leave new tensors with an old step count.
_REST_KEY = "lightning_meta_pt"
_rest: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar("rest", default=None)


def _plugin_of(strategy: Any) -> CheckpointIO | None:
    plugin = strategy.checkpoint_io
    while plugin is not None and not isinstance(plugin, CheckpointIO):
        plugin = getattr(plugin, "checkpoint_io", None)  # As in AsyncCheckpointIO.
    return plugin


def _bucket_url(path: Url) -> str | None:
    url = own_url(path)
    return url.rstrip("/") if url and url.startswith(("s3://", "gs://")) else None


def _is_folder(url: str) -> bool:
    return bool(fsspec.url_to_fs(url)[0].isdir(url))


def _find_last(stock: Callable[..., set[str]], callback: Any, trainer: Any) -> set[str]:
    """Lightning drops the scheme of what it lists, finds no such local file, and starts afresh."""
    found = stock(callback, trainer)
    folder = _bucket_url(callback.dirpath or "")
    if folder is None or _plugin_of(trainer.strategy) is None:
        return found
    urls = {f"{folder}/{os.path.basename(path)}" for path in found}
    # It asks for the time of each, which a folder in a bucket lacks.
    return {f"{url}/{_DCP_METADATA_NAME}" if _is_folder(url) else url for url in urls}


@contextlib.contextmanager
def _passing_through(strategy: Any, file: Path) -> Iterator[None]:
    yield
    strategy.barrier()
    if strategy.local_rank == 0:
        file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            os.removedirs(file.parent)
    strategy.barrier()


def _save_tensors(stock: Callable[..., None], state: dict[str, Any], path: Path) -> None:
    if (rest := _rest.get()) is not None:
        # By now the strategy has taken the tensors out of it.
        stream = io.BytesIO()
        torch.save(rest, stream)
        state = state | {_REST_KEY: torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)}
    stock(state, path)


def _save_sharded(
    stock: Callable[..., None],
    strategy: Any,
    checkpoint: dict[str, Any],
    filepath: Url,
    storage_options: Any = None,
) -> None:
    if (plugin := _plugin_of(strategy)) is None:
        return stock(strategy, checkpoint, filepath, storage_options)
    url = _bucket_url(strategy.broadcast(filepath))
    context = contextvars.copy_context()
    context.run(_rest.set, checkpoint if url and strategy.is_global_zero else None)
    with installed(**plugin.options):
        context.run(stock, strategy, checkpoint, filepath, storage_options)
    if url:
        with _passing_through(strategy, Path(url, SHARDED_REST_NAME)):
            # For Lightning alone, once the folder has been downloaded.
            if strategy.is_global_zero and "state_dict" not in checkpoint:
                plugin.save_checkpoint(checkpoint, f"{url}/{SHARDED_REST_NAME}")
    return None


@contextlib.contextmanager
def _reading_from(url: str, options: dict[str, Any]) -> Iterator[None]:
    """For optimizers, FSDPStrategy names torch's reader of local files."""
    module: Any = dcp
    stock, module.FileSystemReader = dcp.FileSystemReader, lambda path: hrt.Reader(url, **options)
    try:
        yield
    finally:
        module.FileSystemReader = stock


def _fetch(url: str, file: Path, options: dict[str, Any]) -> None:
    """Brings the rest of a sharded checkpoint, or the whole of any other, to `file`."""
    storage_options = options["storage_options"]
    is_sharded = file != Path(url)
    checkpoint = hr.open(url, storage_options=storage_options) if is_sharded else None
    # Hosts may share their working folder, and Headrace takes "s3:/bucket" for a mistyped URL.
    with tempfile.TemporaryDirectory(prefix=".headrace-", dir=".") as folder:
        arriving = Path(folder, file.name)
        if checkpoint is not None and _REST_KEY in checkpoint.tensors:
            rest = hrt.load(checkpoint, keys=[_REST_KEY], verify=options["verify"])[_REST_KEY]
            arriving.write_bytes(rest.numpy().tobytes())
        else:
            source = f"{url}/{SHARDED_REST_NAME}" if is_sharded else url
            hr.download(source, folder, progress=False, storage_options=storage_options)
        file.parent.mkdir(parents=True, exist_ok=True)
        arriving.replace(file)


def _load_sharded(
    stock: Callable[..., dict[str, Any]],
    strategy: Any,
    checkpoint_path: Url,
    *args: Any,
    **kwargs: Any,
) -> dict[str, Any]:
    if (plugin := _plugin_of(strategy)) is None:
        return stock(strategy, checkpoint_path, *args, **kwargs)
    with installed(**plugin.options):
        if (url := _bucket_url(strategy.broadcast(checkpoint_path))) is None:
            return stock(strategy, checkpoint_path, *args, **kwargs)
        url = url.removesuffix(f"/{_DCP_METADATA_NAME}")
        file = Path(url, SHARDED_REST_NAME) if _is_folder(url) else Path(url)
        with _passing_through(strategy, file), _reading_from(url, plugin.options):
            if strategy.local_rank == 0:
                _fetch(url, file, plugin.options)
            strategy.barrier()
            return stock(strategy, url, *args, **kwargs)


def hook_into_lightning() -> None:
    """For a trainer without the plug-in, the hooks change nothing."""
    _internals.wrap_search_for_last(_find_last)
    _internals.wrap_tensor_saves(_save_tensors)
    for strategy in (FSDPStrategy, ModelParallelStrategy):
        _internals.wrap_method(strategy, "save_checkpoint", _save_sharded)
        _internals.wrap_method(strategy, "load_checkpoint", _load_sharded)
