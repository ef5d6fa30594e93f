"""The `torch` peer: a DataLoader with persistent workers, and the transform's own library."""

import functools
import io
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torch.utils import data
from torchvision.io import ImageReadMode, decode_image

from headrace.bench.driver import Setup
from headrace.bench.ingest import recipes, samples
from headrace.bench.ingest.driver import Batch, IngestDriver

# Workers that wait for a store should outnumber the cores, and the encoded bytes are only read.
warnings.filterwarnings("ignore", "This DataLoader will create|The given buffer is not writable")

WORKERS_FOR_EACH_CORE = {"local": 1, "near": 2, "far": 12}


class Decode:
    """From encoded bytes to the transform's result."""

    def __init__(self, name: str, size: int) -> None:
        self.transform = recipes.make(name, size)
        self.on_tensors = name in recipes.FASTER_ON_TENSORS

    def __call__(self, encoded: bytes) -> Any:
        if self.on_tensors:
            image = decode_image(torch.frombuffer(encoded, dtype=torch.uint8), ImageReadMode.RGB)
        else:
            image = Image.open(io.BytesIO(encoded))
            image = image if image.mode == "RGB" else image.convert("RGB")
        return recipes.apply(self.transform, image)


class Rows:
    def __init__(self, setup: Setup, transform: str) -> None:
        self.setup = setup
        self.bucket = samples.Bucket(setup)
        self.decode = Decode(transform, setup.params["image_size"])

    def row(self, sample: samples.Sample) -> tuple[Any, int, int]:
        return self.decode(sample.encoded), sample.label, sample.number


class Objects(Rows, data.Dataset):
    """Indexed by records, so that the workers can outlive a listing."""

    def __getitem__(self, record: samples.Record) -> tuple[Any, int, int]:
        return self.row(self.bucket.fetch(record))


class Shards(Rows, data.IterableDataset):
    def __iter__(self) -> Iterator[tuple[Any, int, int]]:
        setup = self.setup
        worker: Any = data.get_worker_info()
        mine = samples.share_of(
            setup.message["shards"], setup.params["seed"], setup.rank, setup.world_size
        )
        return map(self.row, self.bucket.stream(mine[worker.id :: worker.num_workers]))


class Torch(IngestDriver):
    packages = ("torch", "torchvision", "timm", "pillow", "boto3", "gcsfs", "pyarrow")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.bucket = samples.Bucket(setup)
        self.records: list[samples.Record] = []
        self.loader = functools.cache(self.make_loader)
        self.loader(setup.params["transform"])

    def make_loader(self, transform: str) -> data.DataLoader:
        setup = self.setup
        sharded = samples.is_sharded(setup)
        distance = setup.message["distance"]
        for_each_core = WORKERS_FOR_EACH_CORE["near" if sharded and distance == "far" else distance]
        return data.DataLoader(
            (Shards if sharded else Objects)(setup, transform),
            batch_size=setup.params["batch_size"],
            sampler=None if sharded else self.records,
            num_workers=setup.params.get("workers", for_each_core * self.cores),
            persistent_workers=True,
            multiprocessing_context="fork",
        )

    def batches(self, transform: str) -> Iterator[Batch]:
        setup = self.setup
        if not samples.is_sharded(setup):
            listed = self.listing(self.bucket.records)
            seed = setup.params["seed"]
            self.records[:] = samples.share_of(listed, seed, setup.rank, setup.world_size)
        return (Batch(*batch) for batch in self.loader(transform))
