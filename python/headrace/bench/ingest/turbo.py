"""The `turboloader` peer: its fused C++ path, which reads one local tar file at a time."""

from collections.abc import Iterator

import turboloader

from headrace.bench.driver import Setup, Unsupported
from headrace.bench.ingest import samples
from headrace.bench.ingest.driver import Batch, IngestDriver


class Turbo(IngestDriver):
    packages = ("turboloader",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        params = setup.params
        if params["format"] != "tar" or samples.Bucket(setup).scheme:
            raise Unsupported(
                "it crops only from local tar files; give `store: local, format: tar`"
            )
        if params["transform"] != "train" or params["consumer"] == "resnet50":
            raise Unsupported("its fused path has only the transform `train`")
        self.shards = samples.share_of(
            setup.message["shards"], params["seed"], setup.rank, setup.world_size
        )
        # It reads no labels, and expects the user to have them at hand.
        self.labels = {shard["key"]: self.read_labels(shard["key"]) for shard in self.shards}

    def read_labels(self, key: str) -> list[int]:
        return [label for _, label in samples.Bucket(self.setup).tar_rows(key)]

    def batches(self, transform: str) -> Iterator[Batch]:
        params = self.setup.params
        for shard in self.shards:
            first, end = shard["samples"]
            labels = self.labels[shard["key"]]
            for images, meta in turboloader.DataLoader(
                shard["key"],
                batch_size=params["batch_size"],
                image_size=params["image_size"],
                output_format="pytorch",
                transform=turboloader.ImageNetNormalize(),
                shuffle=True,
                train_aug=True,
                antialias=True,
            ):
                places = list(meta["indices"])
                indices = [first + place for place in places]
                valid = [index < end for index in indices]  # `limit` may end within a shard.
                yield Batch(images, [labels[place] for place in places], indices, valid)
