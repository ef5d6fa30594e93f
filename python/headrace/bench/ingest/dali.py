"""The `dali` peer: NVIDIA DALI on the CPU, decoding only the crop."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from nvidia import dali
from nvidia.dali import fn, types

from headrace.bench.driver import Setup
from headrace.bench.ingest import samples
from headrace.bench.ingest.driver import Batch, IngestDriver

READERS_FOR_EACH_CORE = {"local": 1, "near": 2, "far": 16}


def transformed(encoded: Any, name: str, size: int) -> Any:
    if name == "eval":
        image = fn.resize(fn.decoders.image(encoded), resize_shorter=samples.eval_resize(size))
    else:
        crop = fn.decoders.image_random_crop(
            encoded, random_area=list(samples.SCALE), random_aspect_ratio=list(samples.RATIO)
        )
        image = fn.resize(crop, size=[size, size])
    return fn.crop_mirror_normalize(
        image,
        crop=[size, size],
        mirror=0 if name == "eval" else fn.random.coin_flip(),
        mean=[255 * each for each in samples.MEAN],
        std=[255 * each for each in samples.STD],
        dtype=types.FLOAT,
        output_layout="CHW",
    )


class Dali(IngestDriver):
    packages = ("nvidia-dali-cuda120", "nvidia-dali-cuda130", "boto3", "gcsfs", "pyarrow")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.bucket = samples.Bucket(setup)
        for_each_core = READERS_FOR_EACH_CORE[setup.message["distance"]]
        self.readers = setup.params.get("workers", for_each_core * self.cores)

    def fetch_ahead(self, records: list[samples.Record]) -> Iterator[samples.Sample]:
        """DALI's own S3 reader fetches one object at a time, so threads feed it instead."""
        ahead = self.readers + 4 * self.setup.params["batch_size"]
        pending: deque[Future[samples.Sample]] = deque()
        with ThreadPoolExecutor(self.readers) as pool:
            for record in records:
                pending.append(pool.submit(self.bucket.fetch, record))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def external(self, stream: Iterable[samples.Sample]) -> Any:
        """Encoded images, and for each its label and index."""
        batches = (
            (
                [np.frombuffer(sample.encoded, np.uint8) for sample in batch],
                np.array([(sample.label, sample.number) for sample in batch]),
            )
            for batch in samples.in_batches(stream, self.setup.params["batch_size"])
        )
        return fn.external_source(batches, num_outputs=2, dtype=[types.UINT8, types.INT64])

    def batches(self, transform: str) -> Iterator[Batch]:
        setup, params = self.setup, self.setup.params
        sharded = samples.is_sharded(setup)
        everything: list[Any] = (
            setup.message["shards"] if sharded else self.listing(self.bucket.records)
        )
        mine = samples.share_of(everything, params["seed"], setup.rank, setup.world_size)
        if not mine:
            return
        from_files = not sharded and not self.bucket.scheme
        pipeline = dali.Pipeline(
            batch_size=params["batch_size"],
            num_threads=params.get("threads", self.cores),
            device_id=None,
            seed=params["seed"] + setup.rank,
        )
        with pipeline:
            if from_files:
                # Without `labels`, the reader labels each file with its place in the list.
                encoded, tags = fn.readers.file(files=[record.key for record in mine])
            else:
                stream = self.bucket.stream(mine) if sharded else self.fetch_ahead(mine)
                encoded, tags = self.external(stream)
            pipeline.set_outputs(transformed(encoded, transform, params["image_size"]), tags)
        pipeline.build()
        if from_files:
            tags_by_place = np.array([(record.label, record.number) for record in mine])
            # The reader fills the last batch from the next epoch.
            for done in range(0, len(mine), params["batch_size"]):
                images, places = (each[: len(mine) - done] for each in next_arrays(pipeline))
                yield Batch(images, *tags_by_place[places.ravel()].T)
        else:
            for images, tags in iter(lambda: next_arrays(pipeline), []):
                yield Batch(images, *tags.T)


def next_arrays(pipeline: Any) -> list[np.ndarray]:
    """Views of the next outputs, or nothing at the end."""
    try:
        return [np.asarray(output.as_tensor()) for output in pipeline.run()]
    except StopIteration:
        return []
