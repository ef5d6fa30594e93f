"""How the peers list and read images: boto3, gcsfs, tarfile and pyarrow, and nothing of ours."""

import functools
import itertools
import os
import random
import re
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple, TypeVar

from headrace.bench import clients
from headrace.bench.driver import Setup

T = TypeVar("T")

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
SCALE = (0.05, 1.0)
RATIO = (0.75, 1.33)
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
DINOV2_VIEWS = (
    (224, (0.32, 1.0), 1.0, 0.0),
    (224, (0.32, 1.0), 0.1, 0.2),
    *[(96, (0.05, 0.32), 0.5, 0.0)] * 8,
)
"""For each view: its side, the bounds of its area, and the chances of blur and of solarising."""
IMAGE = re.compile(r"\.(jpe?g|jpe|jfif|png|webp)$", re.IGNORECASE)
HIDDEN = re.compile(r"(^|/)(\.[^/.]|__MACOSX/)")
SHUFFLE_BUFFER = 100
CONNECTIONS = 64


class Record(NamedTuple):
    number: int
    key: str
    label: int


class Sample(NamedTuple):
    number: int
    encoded: bytes
    label: int


def scaled(side: int, size: int) -> int:
    """A side of a recipe that was published for 224, when `image_size` is `size`."""
    return size * side // 224


def is_sharded(setup: Setup) -> bool:
    return setup.params["format"] in ("tar", "parquet")


def share_of(items: list[T], seed: int, part: int, parts: int) -> list[T]:
    """One part of a shuffle that is the same for all parts."""
    return random.Random(seed).sample(items, len(items))[part::parts]


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def shuffle_stream(items: Iterable[T], seed: int) -> Iterator[T]:
    generator = random.Random(seed)
    held: list[T] = []
    for item in items:
        held.append(item)
        if len(held) > SHUFFLE_BUFFER:
            yield held.pop(generator.randrange(len(held)))
    yield from generator.sample(held, len(held))


class Bucket:
    """The store of the images. Clients are made on first use, so make one for each process."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.scheme, self.name, self.prefix = clients.split_url(setup.message["data_url"])

    @functools.cached_property
    def s3(self) -> Any:
        return clients.s3_client(self.setup, CONNECTIONS)

    @functools.cached_property
    def files(self) -> Any:
        return clients.filesystem(self.setup)

    @functools.cached_property
    def arrow(self) -> Any:
        """A pyarrow file system, whose keys are `path`s."""
        from pyarrow import fs

        options = self.setup.storage_options
        if not self.scheme:
            return fs.LocalFileSystem()
        if self.scheme != "s3" or options.keys() & {"profile", "ca_bundle"}:
            return fs.PyFileSystem(fs.FSSpecHandler(self.files))
        return fs.S3FileSystem(
            access_key=options.get("access_key_id"),
            secret_key=options.get("secret_access_key"),
            session_token=options.get("session_token"),
            anonymous=clients.is_set(self.setup, "anonymous"),
            region=options.get("region"),
            endpoint_override=options.get("endpoint_url"),
        )

    def path(self, key: str) -> str:
        return f"{self.name}/{key}" if self.scheme else key

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self.name}/{key}" if self.scheme else key

    def open(self, key: str) -> IO[bytes]:
        if self.scheme == "s3":
            return self.s3.get_object(Bucket=self.name, Key=key)["Body"]
        return self.files.open(self.url(key)) if self.scheme else open(key, "rb")

    def read(self, key: str) -> bytes:
        if self.scheme not in ("", "s3"):
            return self.files.cat_file(self.url(key))
        with self.open(key) as file:
            return file.read()

    def keys(self, folder: str) -> list[str]:
        if self.scheme == "s3":
            pages = self.s3.get_paginator("list_objects_v2").paginate(
                Bucket=self.name, Prefix=folder
            )
            return [each["Key"] for page in pages for each in page.get("Contents", [])]
        if self.scheme:
            self.files.invalidate_cache()
            return [path.partition("/")[2] for path in self.files.find(self.path(folder))]
        walk = os.walk(folder, followlinks=True)
        return [os.path.join(parent, name) for parent, _, names in walk for name in names]

    def records(self) -> list[Record]:
        """The rows of the user's table, or a listing of the class folders."""
        if table := self.setup.message.get("table"):
            return [Record(number, *row) for number, row in enumerate(table)]
        folder = self.prefix.rstrip("/") + "/" if self.prefix else ""
        names = sorted(key[len(folder) :] for key in self.keys(folder))
        names = [name for name in names if IMAGE.search(name) and not HIDDEN.search(name)]
        # Images outside the class folders count only if there are no such folders.
        names = [name for name in names if "/" in name] or names
        classes = sorted({name.partition("/")[0] for name in names if "/" in name})
        labels = {name: label for label, name in enumerate(classes)}
        return [
            Record(number, folder + name, labels.get(name.partition("/")[0], -1))
            for number, name in enumerate(names[: self.setup.params.get("limit")])
        ]

    def fetch(self, record: Record) -> Sample:
        return Sample(record.number, self.read(record.key), record.label)

    def tar_rows(self, key: str) -> Iterator[tuple[bytes, int]]:
        with self.open(key) as file, tarfile.open(fileobj=file, mode="r|", bufsize=1 << 18) as tar:
            members = (each for each in tar if each.isfile() and not HIDDEN.search(each.name))
            # Each part is read as it passes, since a stream cannot go back.
            parts = ((each.name, tar.extractfile(each).read()) for each in members)  # type: ignore[union-attr]
            for _, group in itertools.groupby(parts, lambda part: sample_key(part[0])):
                sample = {name.lower(): content for name, content in group}
                images = [content for name, content in sample.items() if IMAGE.search(name)]
                labels = [content for name, content in sample.items() if name.endswith(".cls")]
                if images:
                    yield images[0], label_of(self.setup, labels[0].decode() if labels else -1)

    def parquet_rows(self, key: str) -> Iterator[tuple[bytes, int]]:
        import pyarrow.parquet as pq

        with pq.ParquetFile(self.path(key), filesystem=self.arrow) as file:
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, ["image", "label"], use_threads=False)
                for row in table.to_pylist():
                    yield encoded_image(row["image"]), label_of(self.setup, row["label"])

    def stream(self, shards: list[dict[str, Any]]) -> Iterator[Sample]:
        """The samples of some of the set-up message's shards, shuffled as WebDataset does."""
        rows = self.tar_rows if self.setup.params["format"] == "tar" else self.parquet_rows
        samples = (
            Sample(number, *row)
            for shard in shards
            for number, row in zip(range(*shard["samples"]), rows(shard["key"]), strict=False)
        )
        return shuffle_stream(samples, self.setup.params["seed"])


def sample_key(name: str) -> tuple[str, str]:
    folder, _, file = name.rpartition("/")
    return folder, file.partition(".")[0]


def encoded_image(cell: bytes | dict[str, Any]) -> bytes:
    """Of a Parquet column of bytes, or of the Hub's struct of bytes and path."""
    return cell["bytes"] if isinstance(cell, dict) else cell


def label_of(setup: Setup, cell: Any) -> int:
    """A shard holds the label itself or a class's name."""
    try:
        return int(cell)
    except ValueError:
        return setup.message["classes"].index(cell.strip())
