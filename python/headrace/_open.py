"""Opening a checkpoint."""

import os
from collections.abc import Mapping

from headrace import _core

Url = str | os.PathLike[str]
StorageOptions = Mapping[str, object]


def text_options(storage_options: StorageOptions | None) -> dict[str, str]:
    """Settings as the core takes them. One that is None counts as not given."""
    return {key: str(value) for key, value in (storage_options or {}).items() if value is not None}


def open_counted(
    url: Url | _core.Checkpoint, storage_options: StorageOptions | None, counters: _core.IoCounters
) -> _core.Checkpoint:
    """As `open`, but an open checkpoint is taken as it is."""
    if isinstance(url, _core.Checkpoint):
        return url
    return _core.open_checkpoint(os.fspath(url), text_options(storage_options), counters)


def open(url: Url, *, storage_options: StorageOptions | None = None) -> _core.Checkpoint:
    """Opens a safetensors, DCP or torch.save file or folder, reading metadata only."""
    return _core.open_checkpoint(os.fspath(url), text_options(storage_options))
