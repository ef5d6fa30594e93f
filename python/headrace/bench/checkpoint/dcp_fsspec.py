"""Stock torch over fsspec."""

import importlib
import inspect
from typing import Any

import fsspec
import torch
import torch.distributed.checkpoint as dcp

from headrace.bench import _internals, clients
from headrace.bench.checkpoint.driver import CheckpointDriver
from headrace.bench.checkpoint.state import StateDict
from headrace.bench.driver import Message, Setup

FsspecReader, FsspecWriter = _internals.fsspec_reader_and_writer()

CLIENTS = {"s3": "s3fs", "gs": "gcsfs"}


class Default(CheckpointDriver):
    """Every setting as torch and fsspec ship it."""

    packages = ("torch", "fsspec", "s3fs", "gcsfs")

    def __init__(self, setup: Setup) -> None:
        if client := CLIENTS.get(clients.split_url(setup.url)[0]):
            # fsspec would hide the ModuleNotFoundError that has the arm skipped.
            importlib.import_module(client)
        self.options = clients.fsspec_options(setup) | self.tuning(setup)
        self.files = fsspec.url_to_fs(setup.url, **self.options)[0]
        super().__init__(setup)

    def tuning(self, setup: Setup) -> dict[str, Any]:
        return {}

    def prepare(self, message: Message) -> None:
        super().prepare(message)
        # Connections are kept between runs, as Headrace's are. Listings are not.
        self.files.invalidate_cache()

    def reader(self) -> dcp.StorageReader:
        return FsspecReader(self.url, **self.options)

    def writer(self) -> dcp.StorageWriter:
        return FsspecWriter(self.url, **self.options)

    def read_file(self) -> StateDict:
        with self.files.open(self.url) as file:
            return torch.load(file, map_location="cpu", weights_only=True)

    def write_file(self, whole: StateDict) -> None:
        with self.files.open(self.url, "wb") as file:
            torch.save(whole, file)


class Tuned(Default):
    """Writer threads; and little read-ahead where the reader would fetch 50 MiB for each item."""

    READ_AHEAD = 256 << 10
    WRITER_THREADS = 8

    def tuning(self, setup: Setup) -> dict[str, Any]:
        in_batches = "batched" in inspect.signature(FsspecReader).parameters
        if in_batches or setup.message["format"] != "dcp":
            return {}
        name = {"s3": "default_block_size", "gs": "block_size"}.get(clients.split_url(setup.url)[0])
        return {name: self.READ_AHEAD} if name and setup.params["operation"] == "load" else {}

    def writer(self) -> dcp.StorageWriter:
        return FsspecWriter(
            self.url, thread_count=self.WRITER_THREADS, sync_files=False, **self.options
        )
