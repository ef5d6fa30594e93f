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


def _holds_paths(file: pq.ParquetFile, field: pa.Field) -> bool:
    """Whether a column has text, or the Hub's struct with no bytes in any row."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if not pa.types.is_struct(kind):
        return str(kind) in ("string", "large_string", "string_view")
    if {child.name for child in kind} != {"bytes", "path"}:
        return False
    if pa.types.is_null(kind["bytes"].type):
        return True
    leaves = [file.schema.column(i).path for i in range(len(file.schema))]
    leaf = leaves.index(f"{field.name}.bytes")
    groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
    counts = ((group.column(leaf).statistics, group.num_rows) for group in groups)
    return all(known is not None and known.null_count == rows for known, rows in counts)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each Hugging Face ClassLabel, or list of them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}
    found = {}
    for column, feature in features:
        item = feature[0] if isinstance(feature, list) and feature else feature
        item = item.get("feature", item) if isinstance(item, dict) else None
        if isinstance(item, dict) and isinstance(item.get("names"), list):
            found[column] = [str(name) for name in item["names"]]
    return found


def footer(
    shard: _core.ShardFile, footers: Footers
) -> tuple[list[str], list[int], list[int], list[str], dict[str, list[str]]]:
    """The members of the core's ParquetFooter."""
    file = _open(shard, footers)
    schema = file.schema_arrow
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    return (
        schema.names,
        [group.num_rows for group in groups],
        [group.total_byte_size for group in groups],
        [field.name for field in schema if _holds_paths(file, field)],
        _class_names(schema),
    )


def read(shard: _core.ShardFile, footers: Footers, group: int, columns: list[str]) -> pa.Table:
    """pyarrow passes over the columns that the file lacks."""
    return _open(shard, footers).read_row_group(group, columns=columns, use_threads=False)
