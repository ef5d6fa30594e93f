"""Listing a source of images."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._errors import Error, UsageError
from headrace._images.transforms import checking_types, is_arrow
from headrace._open import StorageOptions, Url, text_options


def as_text(name: bytes) -> str:
    """Names are UTF-8 in any locale, though a local file's may be other bytes."""
    return name.decode("utf-8", "surrogateescape")


class ImageDataset:
    """A numbered list of labelled images, from `list_images`. It never changes.

    A pickle holds the listing and the storage options, so other processes need not list again.
    """

    def __init__(self, native: _core.Dataset, storage_options: dict[str, str]) -> None:
        self._native = native
        self._storage_options = storage_options

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<ImageDataset of {len(self):,} images in {len(self.classes):,} classes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_manifest, (self._native.manifest(), self._storage_options)

    @cached_property
    def classes(self) -> list[str]:
        """`classes[label]` is the label's name."""
        return [as_text(name) for name in self._native.classes()]

    @property
    def labels(self) -> NDArray[Any]:
        """Each sample's label, int64 or float64, or its row of them. -1 if the source has none."""
        return self._as_labels(self._native.labels())

    @cached_property
    def fields(self) -> list[str]:
        """The keys of `Batch.fields`."""
        return self._native.field_names()

    def _as_labels(self, words: NDArray[np.int64]) -> NDArray[Any]:
        labels = words.view(np.float64) if self._native.has_float_labels() else words
        width = self._native.label_width()
        return labels.reshape(-1, width) if width else labels

    def name(self, index: int) -> str:
        """A sample's URL, or its shard's and its place there."""
        if not 0 <= index < len(self):
            raise UsageError(f"no sample {index} in a dataset of {len(self):,}")
        return as_text(self._native.name(int(index)))

    def save(self, url: Url, *, storage_options: StorageOptions | None = None) -> None:
        """Writes a manifest, which opens as a source without listing."""
        options = self._storage_options if storage_options is None else storage_options
        self._native.save(os.fspath(url), text_options(options))


def _from_manifest(manifest: bytes, storage_options: dict[str, str]) -> ImageDataset:
    native = _core.parse_manifest(manifest, _core.SourceOptions(storage_options))
    return ImageDataset(native, storage_options)


def _rows(source: Iterable[Any]) -> Iterator[tuple[str, str | None]]:
    paths, pairs = (str, os.PathLike), (tuple, list)
    for number, row in enumerate(source):
        if isinstance(row, pairs) and len(row) == 2 and isinstance(row[0], paths):
            yield os.fspath(row[0]), None if row[1] is None else str(row[1])
        elif isinstance(row, paths):
            yield os.fspath(row), None
        else:
            raise UsageError(
                f"row {number} is a {type(row).__name__}; give a URL or a pair of URL and label"
            )


def _open(source: Any, options: _core.SourceOptions) -> _core.Dataset:
    if isinstance(source, str | os.PathLike):
        return _core.open_dataset(os.fspath(source), options)
    if is_arrow(source):
        return _core.dataset_from_arrow(source, os.getcwd(), options)
    if not isinstance(source, Iterable) or isinstance(source, Mapping | set | frozenset):
        raise UsageError(
            f"the source is a {type(source).__name__}; give a URL, a list or an Arrow table"
        )
    rows = _rows(source)
    first = list(itertools.islice(rows, 1))
    rows = itertools.chain(first, rows)
    if first and _core.is_shard_url(first[0][0]):
        return _core.open_shards([url for url, _ in rows], options)
    return _core.dataset_from_rows(rows, os.getcwd(), options)


def list_images(
    source: Any,
    *,
    storage_options: StorageOptions | None = None,
    limit: int | None = None,
    url_column: str = "",
    image_column: str = "",
    label_column: str = "",
    group: Any = None,
) -> ImageDataset:
    """Lists a source once, for any number of loaders.

    `source` is the URL of class folders, shards, a CSV table or a manifest; a list of URLs, of
    (URL, label) pairs or of shards; or an Arrow table of URLs and labels. With `group`, a
    `torch.distributed` process group, the call is collective and only the first rank lists.
    """
    settings: dict[str, Any] = {
        "limit": limit,
        "url_column": url_column,
        "image_column": image_column,
        "label_column": label_column,
    }
    storage = text_options(storage_options)
    with checking_types("list_images", settings):
        options = _core.SourceOptions(storage, **settings)
    if group is None:
        return ImageDataset(_open(source, options), storage)

    import torch.distributed as dist

    outcome: list[Any] = [None]
    if dist.get_rank(group) == 0:
        try:
            outcome[0] = _open(source, options).manifest()
        except Error as error:
            outcome[0] = error
    dist.broadcast_object_list(outcome, group=group, group_src=0)
    if isinstance(outcome[0], Error):
        raise outcome[0]
    return _from_manifest(outcome[0], storage)


def fetch(urls: Iterable[Url], *, storage_options: StorageOptions | None = None) -> list[bytes]:
    """Downloads small objects, many at a time."""
    if isinstance(urls, str):
        raise UsageError("fetch takes a list of URLs, not one")
    return _core.fetch([os.fspath(url) for url in urls], text_options(storage_options))
