"""The harness's Parquet work. Each line of standard input calls one of these functions."""

import tarfile
from typing import Any

import headrace as hr
from headrace._errors import needs_extra
from headrace.bench.driver import Message
from headrace.bench.worker import answer_lines

with needs_extra("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

ROWS_IN_GROUP = 100
"""As in the image datasets on the Hugging Face Hub."""


def convert(tar: str, parquet: str, start: int) -> Message:
    """Rewrites a shard of alternating images and labels, whose first sample has index `start`."""
    schema = pa.schema({"image": pa.binary(), "label": pa.int64(), "index": pa.int64()})
    settings = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with tarfile.open(tar) as shard, pq.ParquetWriter(parquet, schema, **settings) as writer:
        members = shard.getmembers()
        for first in range(0, len(members) // 2, ROWS_IN_GROUP):
            group = members[2 * first : 2 * (first + ROWS_IN_GROUP)]
            parts = [shard.extractfile(member).read() for member in group]  # type: ignore[union-attr]
            indices = list(range(start + first, start + first + len(parts) // 2))
            writer.write_table(
                pa.table([parts[::2], list(map(int, parts[1::2])), indices], schema=schema)
            )
    return {}


def save_manifest(path: str, **source: Any) -> Message:
    hr.list_images(**source).save(path)
    return {}


def thumbnails(count: int, side: int, any_ratio: float, **source: Any) -> Message:
    whole = hr.TrainTransform(
        size=side, scale=(1, 1), ratio=(1 / any_ratio, any_ratio), flip=0, dtype="uint8"
    )
    images = hr.list_images(**source, limit=count)
    (batch,) = hr.ImageLoader(images, count, transform=whole, shuffle=False, rank=0, world_size=1)
    return {"thumbnails": [image.ravel().tolist() for image in batch.images]}


def main() -> None:
    functions: dict[str, Any] = {
        each.__name__: each for each in (convert, save_manifest, thumbnails)
    }
    answer_lines(lambda arguments: functions[arguments.pop("function")](**arguments))
