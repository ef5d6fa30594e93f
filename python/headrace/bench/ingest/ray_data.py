"""The loaders that feed Ray Train from a Ray Data dataset."""

import functools
import io
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray
import ray.train

import headrace.ray as hrr
from headrace.bench.driver import Setup, Unsupported
from headrace.bench.ingest import ours, samples
from headrace.bench.ingest.driver import Batch, IngestDriver

Columns = dict[str, Any]


class RayDataDriver(IngestDriver):
    """The trainer's process calls `dataset`; each rank reads its split of the result."""

    formats: tuple[str, ...] = ("s3_url", "jpeg", "parquet")

    @classmethod
    def check(cls, setup: Setup) -> None:
        if setup.params["format"] not in cls.formats:
            raise Unsupported(f"it reads only {' and '.join(cls.formats)}")

    @classmethod
    def waiting_cpus(cls, setup: Setup) -> int:
        """The logical CPUs that its tasks and actors hold while they wait, beyond the cores."""
        return 0

    @classmethod
    def dataset(cls, setup: Setup, transform: str) -> ray.data.Dataset:
        """Lists the source. The rows have `image`, `label` and `index`."""
        raise NotImplementedError

    def batches(self, transform: str) -> Iterator[Batch]:
        split: Any = ray.train.get_dataset_shard(transform)
        for batch in split.iter_batches(
            batch_size=self.setup.params["batch_size"], prefetch_batches=4
        ):
            views = [column for name, column in batch.items() if name.startswith("image")]
            yield Batch(views, batch["label"], batch["index"])


class HeadraceRay(RayDataDriver):
    packages = ("pyarrow",)
    formats = (*RayDataDriver.formats, "tar")

    @classmethod
    def dataset(cls, setup: Setup, transform: str) -> ray.data.Dataset:
        return hrr.read_images(
            ours.list_images(setup),
            ours.make_transform(setup.params, transform),
            seed=setup.params["seed"],
            include_index=True,
            num_cpus=setup.params.get("threads", 1),
        )


@functools.cache
def pil_pipeline(name: str, size: int, in_float: bool) -> Any:
    """From a PIL image or an array of rows to a tensor. Ray's recipe converts before it resizes."""
    import torch
    from torchvision.transforms import v2

    from headrace.bench.ingest.recipes import crop_steps

    to_float = [v2.ToDtype(torch.float32, scale=True)]
    crop = crop_steps(name, size)
    middle = to_float + crop if in_float else crop + to_float
    return v2.Compose([v2.ToImage(), *middle, v2.Normalize(samples.MEAN, samples.STD)])


class RayData(RayDataDriver):
    """The recipe of Ray's own ingest benchmark."""

    packages = ("torchvision", "pillow", "pyarrow", "obstore")
    in_float = True
    ROWS_IN_BATCH = 32
    ROWS_IN_BLOCK = 256

    @classmethod
    def count_blocks(cls, rows: int) -> int:
        """Ray's own 200 blocks make the tasks of a small dataset too short to fill the cores."""
        return max(math.ceil(rows / cls.ROWS_IN_BLOCK), 2 * len(os.sched_getaffinity(0)))

    @classmethod
    def waiting_cpus(cls, setup: Setup) -> int:
        # `download` holds one for its planner and one for each reader, which would idle the cores.
        return 1 + setup.params.get("workers", len(os.sched_getaffinity(0)))

    @classmethod
    def check(cls, setup: Setup) -> None:
        super().check(setup)
        if setup.params["transform"] not in ("train", "eval"):
            raise Unsupported("it has only the transforms train and eval")

    @classmethod
    def transform(cls, image: Any, name: str, size: int) -> np.ndarray:
        """`image` is encoded, or already an array."""
        from PIL import Image

        if not isinstance(image, np.ndarray):
            image = Image.open(io.BytesIO(samples.encoded_image(image))).convert("RGB")
        return pil_pipeline(name, size, cls.in_float)(image).numpy()

    @classmethod
    def dataset(cls, setup: Setup, transform: str) -> ray.data.Dataset:
        tensor = functools.partial(cls.transform, name=transform, size=setup.params["image_size"])
        build = {"s3_url": cls.from_urls, "jpeg": cls.from_folders, "parquet": cls.from_parquet}
        return build[setup.params["format"]](samples.Bucket(setup), tensor)

    @classmethod
    def url_table(cls, bucket: samples.Bucket) -> ray.data.Dataset:
        records = samples.share_of(bucket.records(), bucket.setup.params["seed"], 0, 1)
        return ray.data.from_items(
            [
                {"url": bucket.url(each.key), "label": each.label, "index": each.number}
                for each in records
            ],
            override_num_blocks=cls.count_blocks(len(records)),
        )

    @classmethod
    def decoded(cls, dataset: ray.data.Dataset, tensor: Any, **options: Any) -> ray.data.Dataset:
        def decode(batch: Columns) -> Columns:
            images = np.stack([tensor(image) for image in batch["image"]])
            return {"image": images, "label": batch["label"], "index": batch["index"]}

        return dataset.map_batches(decode, batch_size=cls.ROWS_IN_BATCH, **options)

    @classmethod
    def from_urls(cls, bucket: samples.Bucket, tensor: Any) -> ray.data.Dataset:
        download = ray.data.expressions.download("url", filesystem=bucket.arrow)
        return cls.decoded(cls.url_table(bucket).with_column("image", download), tensor)

    @classmethod
    def from_folders(cls, bucket: samples.Bucket, tensor: Any) -> ray.data.Dataset:
        # Ray lists the folder itself; the harness's table only tells which sample a path is.
        table = bucket.setup.message["records"]
        known = ray.put(
            {bucket.path(key): (label, index) for index, (key, label) in enumerate(table)}
        )
        whole = "table" not in bucket.setup.message and "limit" not in bucket.setup.params
        paths = bucket.path(bucket.prefix) if whole else [bucket.path(key) for key, _ in table]

        def decode(row: Columns) -> Columns:
            label, index = once_for_each_worker(known)[row["path"]]
            return {"image": tensor(row["image"].copy()), "label": label, "index": index}

        return ray.data.read_images(
            paths,
            filesystem=bucket.arrow,
            mode="RGB",
            include_paths=True,
            shuffle="files",
            override_num_blocks=cls.count_blocks(len(table)),
        ).map(decode)

    @classmethod
    def from_parquet(cls, bucket: samples.Bucket, tensor: Any) -> ray.data.Dataset:
        setup = bucket.setup
        paths = [bucket.path(shard["key"]) for shard in setup.message["shards"]]
        rows = ray.data.read_parquet(paths, filesystem=bucket.arrow, shuffle="files")
        if "index" not in (rows.columns() or ()):
            raise Unsupported(
                "Ray Data does not number rows, so it can be verified only on Parquet with an "
                "`index` column, as `headrace prepare` writes"
            )
        if "limit" in setup.params:
            rows = rows.filter(expr=ray.data.expressions.col("index") < setup.params["limit"])
        return cls.decoded(rows, tensor)


@functools.lru_cache(maxsize=2)
def once_for_each_worker(reference: Any) -> Any:
    return ray.get(reference)


class RayDataUint8(RayData):
    """The same, but resizing before the conversion to float32, which is about twice as fast."""

    in_float = False


class RayDataSequential(RayData):
    """One request after another inside `map_batches`, as many users' scripts do."""

    packages = ("torchvision", "pillow", "boto3", "gcsfs")
    formats = ("s3_url",)

    @classmethod
    def from_urls(cls, bucket: samples.Bucket, tensor: Any) -> ray.data.Dataset:
        shared, root = ray.put(samples.Bucket(bucket.setup)), bucket.url("")

        def download(batch: Columns) -> Columns:
            read = once_for_each_worker(shared).read
            images = np.stack([tensor(read(url.removeprefix(root))) for url in batch["url"]])
            return {"image": images, "label": batch["label"], "index": batch["index"]}

        return cls.url_table(bucket).map_batches(download, batch_size=cls.ROWS_IN_BATCH)
