"""`load_images`: a `map_batches` stage that fetches and decodes a column."""

import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

import headrace as hr
from headrace.ray._tasks import seed_or_random, task_threads, tensor_columns

ROWS_IN_PIECE = 128
PIECES_AHEAD = 2


def input_column(table: pa.Table, name: str) -> pa.Array:
    if name not in table.column_names:
        raise hr.UsageError(f"no column '{name}'; the batch has {', '.join(table.column_names)}")
    column = table[name].combine_chunks()
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
        column = column.flatten()[column.type.get_field_index("bytes")]
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count:
        raise hr.InvalidDataError(f"column '{name}' has empty cells; filter those rows out first")
    if not any(kind in str(column.type) for kind in ("string", "binary")):
        raise hr.UsageError(f"column '{name}' holds {column.type}, not URLs or encoded images")
    return column


def fetched(urls: list[pa.Array], storage_options: dict[str, str] | None) -> Iterator[list[bytes]]:
    """Fetches the next pieces while the caller decodes one."""
    with ThreadPoolExecutor(PIECES_AHEAD) as pool:
        pending = []
        for piece in urls:
            pending.append(
                pool.submit(hr.fetch, piece.to_pylist(), storage_options=storage_options)
            )
            if len(pending) > PIECES_AHEAD:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def load_images(
    column: str,
    transform: Any = None,
    *,
    output: str = "image",
    seed: int | None = None,
    storage_options: dict[str, str] | None = None,
) -> Callable[[Any], Iterator[pa.Table]]:
    """A function for `Dataset.map_batches` that turns URLs or encoded images into tensors.

    It adds the column `output` and keeps the others, except for encoded images. With a `seed`, an
    image's crop depends only on that and on the image; without one it is new every time.
    """
    transform = hr.TrainTransform() if transform is None else transform

    def load_images(batch: Any) -> Iterator[pa.Table]:
        table = batch if isinstance(batch, pa.Table) else pa.table(batch)
        if table.num_rows == 0:
            return
        cells = input_column(table, column)
        are_urls = "string" in str(cells.type)
        dropped = {output} if are_urls else {output, column}
        kept = table.select([name for name in table.column_names if name not in dropped])
        starts = range(0, table.num_rows, ROWS_IN_PIECE)
        pieces = [cells.slice(start, ROWS_IN_PIECE) for start in starts]
        contents = fetched(pieces, storage_options) if are_urls else (p.to_pylist() for p in pieces)
        for start, encoded in zip(starts, contents, strict=True):
            images = hr.decode(
                encoded,
                transform,
                seed=seed_or_random(seed),
                indices=None if seed is None else [zlib.crc32(each) for each in encoded],
                threads=task_threads(),
            )
            columns = {name: kept[name].slice(start, len(encoded)) for name in kept.column_names}
            yield pa.table(columns | tensor_columns(output, images))

    return load_images
