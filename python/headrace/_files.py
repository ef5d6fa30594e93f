"""Listing and downloading plain files."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from headrace import _core
from headrace._errors import UsageError
from headrace._open import StorageOptions, Url, text_options
from headrace._progress import shown

Patterns = str | Iterable[str] | None


class FileInfo(NamedTuple):
    """A stored file: its name below the folder that was listed, and its size in bytes."""

    name: str
    size: int


def _globs(include: Patterns, exclude: Patterns) -> tuple[list[str], list[str]]:
    taken, left = ([p] if isinstance(p, str) else list(p or ()) for p in (include, exclude))
    if include is not None and not taken:
        raise UsageError("include is empty, so it takes no file; pass None to take all")
    if odd := [pattern for pattern in taken + left if not isinstance(pattern, str)]:
        raise UsageError(f"include and exclude take patterns such as '*.json', not {odd[0]!r}")
    return taken, left


def list_files(
    url: Url,
    include: Patterns = None,
    exclude: Patterns = None,
    *,
    storage_options: StorageOptions | None = None,
) -> list[FileInfo]:
    """The names and sizes of all files below a folder, or of one file, sorted by name.

    `include` and `exclude` are as for `download`. To find no file is a NotFoundError.
    """
    options = text_options(storage_options)
    files = _core.list_files(os.fsencode(url), options, *_globs(include, exclude))
    return [FileInfo(os.fsdecode(name), size) for name, size in files]


def download(
    url: Url,
    dest: Url | None = None,
    include: Patterns = None,
    exclude: Patterns = None,
    *,
    progress: bool | None = None,
    storage_options: StorageOptions | None = None,
) -> str:
    """Copies a folder's files, or one file, into the local folder `dest`, and returns that folder.

    By default the folder is in Headrace's cache. A later call fetches only what is missing or has
    changed, and processes that ask at once take turns, so every rank may call it.

    `include` and `exclude` are patterns for the names below the folder. `*` also matches `/`, and
    a final `/` takes a subfolder. By default, `progress` is shown only on a terminal.
    """
    target = None if dest is None else os.fsencode(dest)
    options, globs = text_options(storage_options), _globs(include, exclude)
    folder, _ = _core.download(os.fsencode(url), options, target, *globs, shown(progress), True)
    return os.fsdecode(folder)
