"""Stock torch: a DataLoader, and DCP over fsspec."""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import fsspec
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from headrace.bench import clients
from headrace.bench.checkpoint import CheckpointDriver, dcp_fsspec
from headrace.bench.checkpoint.state import StateDict
from headrace.bench.driver import Setup
from headrace.bench.ingest import torch_loader
from headrace.bench.train.driver import TrainDriver


class Fsspec(dcp_fsspec.Tuned):
    """s3fs refuses to write with the small blocks that suit reading."""

    def writer(self) -> dcp.StorageWriter:
        options = clients.fsspec_options(self.setup)
        return dcp_fsspec.FsspecWriter(
            self.url, thread_count=self.WRITER_THREADS, sync_files=False, **options
        )


class Torch(TrainDriver):
    """Rank 0 removes old checkpoints on a thread of its own, which no save waits for."""

    packages: tuple[str, ...] = ("torch", "torchvision", "boto3", "fsspec", "s3fs", "gcsfs")
    images_driver = torch_loader.Torch
    state_driver: type[CheckpointDriver] = Fsspec

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.group = dist.new_group()
        self.files = fsspec.url_to_fs(setup.url, **clients.fsspec_options(setup))[0]
        self.remover = ThreadPoolExecutor(1)
        self.removals: list[Future[None]] = []

    def url_of(self, step: int) -> str:
        return f"{self.setup.url}step-{step}/"

    def steps(self) -> list[int]:
        """Complete or not."""
        self.files.invalidate_cache()
        names = (re.search(r"/step-(\d+)/?$", path) for path in self.files.ls(self.setup.url))
        return sorted(int(name[1]) for name in names if name)

    def restore(self, state: StateDict) -> None:
        urls = map(self.url_of, reversed(self.steps()))
        self.holder.url = next(url for url in urls if self.files.exists(url + ".metadata"))
        dcp.load(state, storage_reader=self.holder.reader())

    def save(self, step: int, state: StateDict, background: bool) -> Future[Any]:
        self.holder.url = self.url_of(step)
        save: Any = dcp.async_save if background else dcp.save
        saved = save(state, storage_writer=self.holder.writer(), process_group=self.group)
        if not background:
            saved = Future()
            saved.set_result(None)
        if self.setup.rank == 0:
            self.removals.append(self.remover.submit(self.prune, step, saved))
        return saved

    def prune(self, step: int, saved: Future[Any]) -> None:
        saved.result()
        complete = [each for each in self.steps() if each <= step]
        for old in complete[: -self.setup.params["keep"]]:
            self.files.rm(self.url_of(old), recursive=True)

    def finish(self) -> None:
        while self.removals:
            self.removals.pop().result()
