"""The `dali` peer: NVIDIA DALI on the CPU, decoding only the crop."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.pipeline import do_not_convert

from headrace.bench.driver import Setup, Unsupported
from headrace.bench.ingest import dali_recipes, samples
from headrace.bench.ingest.driver import Batch, IngestDriver

READERS_FOR_EACH_CORE = {"local": 1, "near": 2, "far": 16}


class Dali(IngestDriver):
    packages = ("nvidia-dali-cuda120", "nvidia-dali-cuda130", "boto3", "gcsfs", "pyarrow")

    def __init__(self, setup: Setup) -> None:
        if setup.params["transform"] not in dali_recipes.RECIPES:
            raise Unsupported(f"its operators can express only {', '.join(dali_recipes.RECIPES)}")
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

        @pipeline_def(
            batch_size=params["batch_size"],
            num_threads=params.get("threads", self.cores),
            device_id=None,
            seed=params["seed"] + setup.rank,
            enable_conditionals=transform in dali_recipes.BRANCHING,
        )
        def graph(read: Callable[[], Any]) -> tuple[Any, ...]:
            encoded, tags = read()
            return tags, *dali_recipes.RECIPES[transform](encoded, params["image_size"])

        def read() -> Any:
            if from_files:
                # Without `labels`, the reader labels each file with its place in the list.
                return fn.readers.file(files=[record.key for record in mine])
            return self.external(self.bucket.stream(mine) if sharded else self.fetch_ahead(mine))

        pipeline = graph(do_not_convert(read))
        pipeline.build()
        if from_files:
            tags_by_place = np.array([(record.label, record.number) for record in mine])
            # The reader fills the last batch from the next epoch.
            for done in range(0, len(mine), params["batch_size"]):
                places, *views = (each[: len(mine) - done] for each in next_arrays(pipeline))
                yield Batch(views, *tags_by_place[places.ravel()].T)
        else:
            for tags, *views in iter(lambda: next_arrays(pipeline), []):
                yield Batch(views, *tags.T)


def next_arrays(pipeline: Any) -> list[np.ndarray]:
    """Views of the next outputs, or nothing at the end."""
    try:
        return [np.asarray(output.as_tensor()) for output in pipeline.run()]
    except StopIteration:
        return []
