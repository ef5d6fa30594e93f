"""Listing a source of images."""

import itertools
import json
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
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


def _as_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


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

    def __getitem__(self, indices: Any) -> "ImageDataset":
        """A subset, numbered from 0, with the same classes and fields.

        `indices` is a slice, a sequence or array of integers in any order, or a boolean mask.
        """
        count = len(self)
        if isinstance(indices, slice):
            chosen = np.arange(*indices.indices(count))
        else:
            chosen = np.asarray(indices.cpu() if hasattr(indices, "cpu") else indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
            raise UsageError(
                "a dataset is indexed by a slice, a list of integers or a mask, which give a "
                "subset; for one sample, see name() and labels"
            )
        if chosen.dtype.kind == "b":
            if len(chosen) != count:
                raise UsageError(f"a mask of {len(chosen):,} for a dataset of {count:,}")
            chosen = np.flatnonzero(chosen)
        for index in (int(chosen.min()), int(chosen.max())) if chosen.size else ():
            if not -count <= index < count:
                raise UsageError(f"no sample {index} in a dataset of {count:,}")
        places = (chosen.astype(np.int64) % count).astype(np.uint64)
        return ImageDataset(self._native.subset(places), self._storage_options)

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


def _plain(label: Any) -> Any:
    """A label of NumPy, torch, Arrow or the like, as Python's own numbers, text and lists."""
    if label is None or type(label) in (str, int, float):
        return label
    for method in ("tolist", "as_py"):
        if hasattr(label, method) and not isinstance(label, np.longdouble):
            return _plain(getattr(label, method)())
    if isinstance(label, numbers.Integral):
        return int(label)
    if isinstance(label, numbers.Real | Decimal):
        return float(label)
    if isinstance(label, bytes):
        return as_text(label)
    if isinstance(label, Mapping):
        return {str(name): _plain(value) for name, value in label.items()}
    if isinstance(label, set | frozenset):
        return sorted(map(_plain, label), key=lambda item: (isinstance(item, str), item))
    if isinstance(label, list | tuple | range):
        return [_plain(item) for item in label]
    return str(label)


def _label_for_core(label: Any) -> bytes | str | int | float | None:
    """Text travels as bytes, and what is not a single value of 64 bits as a str of JSON."""
    label = _plain(label)
    if isinstance(label, str):
        return _as_bytes(label)
    if isinstance(label, list | dict) or (isinstance(label, int) and label.bit_length() > 63):
        return json.dumps(label)
    return label


def _rows(source: Iterable[Any], with_labels: bool) -> Iterator[tuple[bytes, Any]]:
    paths, pairs = (str, os.PathLike), (tuple, list)
    for number, row in enumerate(source):
        if isinstance(row, pairs) and len(row) == 2 and isinstance(row[0], paths):
            yield _as_bytes(os.fspath(row[0])), _label_for_core(row[1]) if with_labels else None
        elif isinstance(row, paths):
            yield _as_bytes(os.fspath(row)), None
        else:
            raise UsageError(
                f"row {number} is a {type(row).__name__}; give a URL or a pair of URL and label"
            )


def _open_list(
    source: Iterable[Any], settings: dict[str, Any], options: _core.SourceOptions
) -> _core.Dataset:
    rows = _rows(source, with_labels=settings["label_column"] != "none")
    first = list(itertools.islice(rows, 1))
    rows = itertools.chain(first, rows)
    if settings["kind"] in ("tar", "parquet") or (
        first and _core.is_shard_url(first[0][0].decode(errors="replace"))
    ):
        shards = list(rows)
        if any(label is not None for _, label in shards):
            raise UsageError("shards hold their own labels; give only their URLs")
        return _core.open_shards([as_text(url) for url, _ in shards], options)
    for name in ("url_column", "image_column", "label_column", "pattern"):
        if settings[name] not in ("", "none"):
            raise UsageError(f"{name} does not apply to a list of URLs; leave it out")
    return _core.dataset_from_rows(rows, os.getcwd(), options)


def _open(source: Any, settings: dict[str, Any], options: _core.SourceOptions) -> _core.Dataset:
    if isinstance(source, str | os.PathLike):
        return _core.open_dataset(os.fspath(source), options)
    if isinstance(source, ImageDataset):
        return _core.parse_manifest(source._native.manifest(), options)
    if is_arrow(source):
        if settings["pattern"]:
            raise UsageError("pattern does not apply to a table; filter its rows")
        return _core.dataset_from_arrow(source, os.getcwd(), options)
    if not isinstance(source, Iterable) or isinstance(source, Mapping | set | frozenset):
        raise UsageError(
            f"the source is a {type(source).__name__}; give a URL, a list or an Arrow table"
        )
    return _open_list(source, settings, options)


def _names(argument: str, names: Iterable[Any] | None) -> list[str]:
    if names is None:
        return []
    if not isinstance(names, Iterable) or isinstance(
        names, str | bytes | Mapping | set | frozenset
    ):
        raise UsageError(f"{argument} is a {type(names).__name__}; give a list of names, in order")
    return [str(_plain(name)) for name in names]


def list_images(
    source: Any,
    *,
    pattern: str | None = None,
    kind: str | None = None,
    classes: Iterable[Any] | None = None,
    fields: Iterable[str] | None = None,
    storage_options: StorageOptions | None = None,
    limit: int | None = None,
    url_column: str = "",
    image_column: str = "",
    label_column: str = "",
    group: Any = None,
    share_listing: bool = True,
) -> ImageDataset:
    """Lists a source once, for any number of loaders.

    Where a source has several readings, the error names the argument that settles it.

    Args:
        source: The URL of a folder, of shards, of a CSV table or of a manifest, with wildcards and
            braces if need be; a list of URLs, of (URL, label) pairs or of shards; an Arrow table
            of URLs; or an `ImageDataset`.
        pattern: Chooses among a folder's files, such as "train-*".
        kind: How to read the source: "images", "folders", "flat", "tar", "parquet", "table" or
            "urls".
        classes: The names of the classes, in the order of their numbers, such as `train.classes`.
        fields: Columns, tar members or keys of their JSON, which arrive in `Batch.fields`.
            "__key__" is the sample's key.
        storage_options: An endpoint, credentials and the like.
        limit: Keeps only the first samples.
        url_column: The column of URLs, if it has an unusual name.
        image_column: The column or tar member of images, such as "jpg".
        label_column: The column, tar member or JSON key of labels; "none" for no labels.
        group: A `torch.distributed` process group. The call is then collective, and only the
            first rank lists.
        share_listing: Whether the processes of a host list remote tar shards once between them,
            through a file in Headrace's cache folder.
    """
    settings: dict[str, Any] = {
        "limit": limit,
        "url_column": url_column,
        "image_column": image_column,
        "label_column": label_column,
        "pattern": pattern or "",
        "kind": kind or "",
        "fields": _names("fields", fields),
        "share_listing": share_listing,
    }
    names = [_as_bytes(name) for name in _names("classes", classes)]
    if isinstance(source, ImageDataset) and storage_options is None:
        storage_options = source._storage_options
    storage = text_options(storage_options)
    with checking_types("list_images", settings):
        options = _core.SourceOptions(storage, classes=names, **settings)
    if group is None:
        return ImageDataset(_open(source, settings, options), storage)

    import torch.distributed as dist

    outcome: list[Any] = [None]
    if dist.get_rank(group) == 0:
        try:
            outcome[0] = _open(source, settings, options).manifest()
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
