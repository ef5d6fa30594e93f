"""`read_images`: each read task runs the loader on one share of an epoch."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import ray
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask
from ray.data.extensions import ArrowPythonObjectArray

import headrace as hr
from headrace._images.program import as_numpy
from headrace.ray._tasks import seed_or_random, task_threads, tensor_columns

ROWS_IN_BATCH = 32
# A task pays the store's latency once, so it should be long, but short enough that a node which
# joins the cluster finds work and a lost one takes little with it.
LEAST_ROWS_IN_TASK = 256
MOST_ROWS_IN_TASK = 4096
# Ray holds a task's batches until they fill a block. A small one reaches the consumer sooner and
# gives its memory back to the loader's pool.
BLOCK_BYTES = 16 << 20


@functools.lru_cache(maxsize=2)
def shared_listing(reference: Any) -> Any:
    """Parsed once for each worker process."""
    return ray.get(reference)


def field_column(values: list[Any]) -> pa.Array:
    """Like Ray's own readers, this keeps as Python objects what has no one Arrow type."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return ArrowPythonObjectArray.from_objects(values)


def check_field_names(images: hr.ImageDataset, with_index: bool) -> None:
    """A field may be called "label" where there are no labels to lose."""
    for name in images.fields:
        hides_labels = name == "label" and (images.labels != -1).any()
        if name == "image" or hides_labels or (name == "index" and with_index):
            raise hr.UsageError(
                f"the field '{name}' would take the place of the column '{name}'; leave it out of "
                f"fields or, for a key of a tar sample's JSON, call it 'json.{name}'"
            )


def read_share(
    listing: Any, settings: dict[str, Any], epoch: int, with_index: bool
) -> Iterator[pa.Table]:
    loader = hr.ImageLoader(
        shared_listing(listing), batch_size=ROWS_IN_BATCH, threads=task_threads(), **settings
    )
    loader.set_epoch(epoch)
    for batch in loader:
        columns = tensor_columns("image", batch.images) | tensor_columns("label", batch.labels)
        columns |= {name: field_column(values) for name, values in batch.fields.items()}
        block = pa.table(columns | ({"index": as_numpy(batch.indices)} if with_index else {}))
        yield block if batch.valid.all() else block.filter(as_numpy(batch.valid))


class ImageDatasource(Datasource):
    def __init__(self, images: Any, settings: dict[str, Any], with_index: bool) -> None:
        super().__init__()
        # Fails here, not in a task.
        trial = hr.ImageLoader(images, rank=0, world_size=1, **settings)
        self.row_bytes = trial._program.native.image_bytes
        self.rows = len(images)
        self.listing = ray.put(images)
        self.settings = settings
        self.with_index = with_index

    def get_name(self) -> str:
        return "HeadraceImages"

    def estimate_inmemory_data_size(self) -> int:
        return self.rows * self.row_bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        count = min(parallelism, self.rows)
        epoch = getattr(data_context, "_execution_idx", 0)
        metadata = BlockMetadata(
            num_rows=None,
            size_bytes=self.estimate_inmemory_data_size() // count,
            input_files=None,
            exec_stats=None,
        )
        shares = (self.settings | {"rank": rank, "world_size": count} for rank in range(count))
        return [
            ReadTask(
                functools.partial(read_share, self.listing, share, epoch, self.with_index),
                metadata,
                per_task_row_limit=per_task_row_limit,
            )
            for share in shares
        ]


def task_count(rows: int, cpus_for_each: float) -> int:
    """Whole rounds of the tasks that the cluster can run at once."""
    slots = max(1, int(ray.cluster_resources().get("CPU", 1) / max(cpus_for_each, 0.1)))
    rounds = max(2, math.ceil(rows / (slots * MOST_ROWS_IN_TASK)))
    return max(1, min(slots * rounds, rows // LEAST_ROWS_IN_TASK))


def read_images(
    source: Any,
    transform: Any = None,
    *,
    shuffle: bool = True,
    seed: int | None = 0,
    limit: int | None = None,
    storage_options: dict[str, str] | None = None,
    on_error: str = "raise",
    include_index: bool = False,
    **options: Any,
) -> ray.data.Dataset:
    """A Dataset of `image`, `label` and any `fields`, from any source of `headrace.list_images`.

    The source is listed here, once. Each execution of the dataset is the next epoch, with a new
    global shuffle and new crops. `include_index` adds `index`, each sample's place in the listing.
    Of the other `options`, those such as `fields`, `pattern` and `classes` go to `list_images`, and
    the rest, such as `num_cpus` and `concurrency`, to `ray.data.read_datasource`.
    """
    keywords = hr.list_images.__kwdefaults__ or {}
    listing = {name: value for name, value in options.items() if name in keywords}
    read_options = {name: value for name, value in options.items() if name not in keywords}
    images = source
    if not isinstance(source, hr.ImageDataset) or limit is not None or listing:
        images = hr.list_images(source, storage_options=storage_options, limit=limit, **listing)
    check_field_names(images, include_index)
    settings: dict[str, Any] = {
        "transform": hr.TrainTransform() if transform is None else transform,
        "shuffle": shuffle,
        "seed": seed_or_random(seed),
        "on_error": on_error,
    }
    datasource = ImageDatasource(images, settings, include_index)
    tasks = task_count(len(images), read_options.get("num_cpus") or 1)
    dataset = ray.data.read_datasource(datasource, **{"override_num_blocks": tasks} | read_options)
    dataset.context.target_max_block_size = BLOCK_BYTES
    return dataset
