"""Headrace's loader, from Python."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import headrace as hr
from headrace._images.python_steps import map_leaves
from headrace.bench.driver import Message, Setup
from headrace.bench.ingest import samples
from headrace.bench.ingest.driver import Batch, IngestDriver

STAGES = ("decode_seconds", "fetch_wait_seconds", "consumer_wait_seconds")


def make_transform(params: dict[str, Any], name: str) -> Any:
    size = params["image_size"]
    common = {"size": size, "scaled_decode": params.get("scaled_decode", False)}
    if name == "train":
        return hr.TrainTransform(**common)
    if name == "eval":
        return hr.EvalTransform(resize=samples.scaled(256, size), **common)
    from headrace.bench.ingest import recipes

    recipe = recipes.make(name, size)
    if not common["scaled_decode"]:
        return recipe
    if isinstance(recipe, hr.Views):
        return hr.Views([hr.Compose([view], scaled_decode=True) for view in recipe.views])
    return hr.Compose([recipe], scaled_decode=True)


def list_images(setup: Setup) -> Any:
    """With `manifest`, only the first call lists, and that one is never timed."""
    saved = Path(setup.workdir, f"manifest-{setup.rank}")
    options: dict[str, Any] = {"storage_options": setup.storage_options}
    if saved.exists():
        return hr.list_images(str(saved), **options)
    images = hr.list_images(
        setup.url, limit=setup.params.get("limit"), share_listing=False, **options
    )
    if setup.params.get("manifest"):
        images.save(str(saved))
    return images


class Headrace(IngestDriver):
    """Stands in for the native worker where the format or the consumer needs Python."""

    packages: tuple[str, ...] = ("pyarrow", "torchvision", "timm")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.params["format"] == "parquet":
            import pyarrow.parquet  # noqa: F401 - if it is missing, the arm is skipped.
        self.stats: dict[str, Any] = {}
        make_transform(setup.params, setup.params["transform"])  # Its imports are not timed.

    def make_loader(self, transform: str) -> Any:
        setup, params = self.setup, self.setup.params
        return hr.ImageLoader(
            self.listing(lambda: list_images(setup)),
            batch_size=params["batch_size"],
            transform=make_transform(params, transform),
            seed=params["seed"],
            rank=setup.rank,
            world_size=setup.world_size,
            threads=params.get("threads", self.cores),
        )

    def convert(self, batch: Any) -> Batch:
        return Batch(batch.images, batch.labels, batch.indices, batch.valid)

    def batches(self, transform: str) -> Iterator[Batch]:
        return self.read(self.make_loader(transform))

    def read(self, loader: Any) -> Iterator[Batch]:
        self.loader = loader
        yield from map(self.convert, loader)
        self.stats = loader.stats()
        self.evidence.metrics |= {stage: self.stats[stage] for stage in STAGES}

    def traffic(self) -> Message:
        stats = self.stats
        return {
            "bytes_read": stats["bytes_read"],
            "num_reads": stats["requests"],
            "retries": stats["retries"],
        }

    def release(self) -> None:
        super().release()
        self.loader = None


class HeadraceTorch(Headrace):
    packages = ("torch", *Headrace.packages)

    def __init__(self, setup: Setup) -> None:
        import torch

        super().__init__(setup)
        self.as_tensor = torch.as_tensor

    def convert(self, batch: Any) -> Batch:
        return Batch(*map_leaves(self.as_tensor, super().convert(batch)))
