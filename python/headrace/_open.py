"""Opening a checkpoint."""

import os
from collections.abc import Mapping

from headrace import _core
from headrace._errors import UsageError

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, object]


def text_options(storage_options: StorageOptions | None) -> dict[str, str]:
    """Settings as the core takes them. One that is None counts as not given."""
    return {key: str(value) for key, value in (storage_options or {}).items() if value is not None}


def open_counted(
    url: Url | _core.Checkpoint,
    storage_options: StorageOptions | None,
    counters: _core.IoCounters,
    variant: str | None = None,
    lookups: bytes = b"",
) -> _core.Checkpoint:
    """As `open`, but an open checkpoint is taken as it is."""
    if not isinstance(url, _core.Checkpoint):
        options = text_options(storage_options)
        return _core.open_checkpoint(os.fspath(url), options, counters, variant or "", lookups)
    if variant:
        raise UsageError(f"{url.url}: is open already; give variant={variant!r} to `open` instead")
    return url


def open(
    url: Url, *, variant: str | None = None, storage_options: StorageOptions | None = None
) -> _core.Checkpoint:
    """Opens a safetensors, DCP or torch.save file or folder, reading metadata only.

    In a folder it takes the files that transformers or diffusers would. As there, a `variant` such
    as "fp16" chooses `model.fp16.safetensors` in place of `model.safetensors`.
    """
    return _core.open_checkpoint(os.fspath(url), text_options(storage_options), None, variant or "")
