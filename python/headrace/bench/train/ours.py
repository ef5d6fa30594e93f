"""hr.ImageLoader and hrt.Checkpoints."""

from concurrent.futures import Future
from typing import Any, cast

import torch.distributed as dist

import headrace.torch as hrt
from headrace.bench.checkpoint.state import StateDict
from headrace.bench.driver import Setup
from headrace.bench.ingest.ours import HeadraceTorch
from headrace.bench.train.driver import TrainDriver


class Headrace(TrainDriver):
    packages = ("torch",)
    images_driver = HeadraceTorch

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.group = cast(dist.ProcessGroup, dist.new_group())
        self.checkpoints = self.open()

    def open(self) -> hrt.Checkpoints:
        setup = self.setup
        return hrt.Checkpoints(
            setup.url, setup.params["keep"], group=self.group, storage_options=setup.storage_options
        )

    def restore(self, state: StateDict) -> None:
        self.checkpoints = self.open()
        self.checkpoints.load(state)

    def save(self, step: int, state: StateDict, background: bool) -> Future[Any]:
        return self.checkpoints.save(step, state, background)
