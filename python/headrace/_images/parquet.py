"""Parses Parquet for the core, which does the reading."""

import io
import json
from typing import Any

from headrace import _core
from headrace._errors import needs_extra

with needs_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

Footers = dict[str, pq.FileMetaData]


class _File(io.RawIOBase):
    def __init__(self, shard: _core.ShardFile) -> None:
        self._shard = shard
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._shard.size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        rest = max(self._shard.size - self._position, 0)
        data = self._shard.read(self._position, rest if size < 0 else min(size, rest))
        self._position += len(data)
        return data


def _open(shard: _core.ShardFile, footers: Footers) -> pq.ParquetFile:
    # Without pre-buffering, pyarrow reads only on the calling thread and within the call.
    file = pq.ParquetFile(_File(shard), metadata=footers.get(shard.url), pre_buffer=False)
    footers[shard.url] = file.metadata
    return file


def footer(shard: _core.ShardFile, footers: Footers) -> tuple[list[str], list[int], list[int]]:
    """The columns, and each row group's rows and bytes."""
    file = _open(shard, footers)
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    sizes = [group.total_byte_size for group in groups]
    return file.schema_arrow.names, [group.num_rows for group in groups], sizes


def class_names(shard: _core.ShardFile, footers: Footers, column: str) -> list[str]:
    """The names of a Hugging Face ClassLabel."""
    try:
        description = json.loads(_open(shard, footers).schema_arrow.metadata[b"huggingface"])
        return [str(name) for name in description["info"]["features"][column]["names"]]
    except (KeyError, TypeError, json.JSONDecodeError):
        return []


def read(shard: _core.ShardFile, footers: Footers, group: int, column: str) -> pa.Table:
    return _open(shard, footers).read_row_group(group, columns=[column], use_threads=False)
