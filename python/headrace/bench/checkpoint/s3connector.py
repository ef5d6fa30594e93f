"""Amazon's S3 connector for PyTorch."""

import os

import torch
import torch.distributed.checkpoint as dcp
from s3torchconnector import S3ClientConfig, S3ReaderConstructor
from s3torchconnector.dcp import S3FileSystem, S3StorageReader, S3StorageWriter

from headrace.bench import _internals, clients
from headrace.bench.checkpoint.driver import CheckpointDriver
from headrace.bench.checkpoint.state import StateDict
from headrace.bench.driver import Setup, Unsupported


class S3Connector(CheckpointDriver):
    packages = ("torch", "s3torchconnector")
    WRITER_THREADS = 8

    def __init__(self, setup: Setup) -> None:
        if clients.split_url(setup.url)[0] != "s3":
            raise Unsupported("s3connector speaks only S3")
        super().__init__(setup)
        clients.export_storage_options(setup)
        variable = os.environ.get
        self.region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or "us-east-1"
        endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
        config = S3ClientConfig(
            force_path_style=bool(endpoint),
            unsigned=clients.is_set(setup, "anonymous"),
            profile=setup.storage_options.get("profile"),
        )
        # The DCP classes take no endpoint, so each is handed this client in place of its own.
        self.client = _internals.s3_connector_client(self.region, endpoint, config)

    def reader(self) -> dcp.StorageReader:
        gap = self.setup.params.get("max_gap_size")
        streams = S3ReaderConstructor.dcp_optimized(*([] if gap is None else [gap]))
        reader = S3StorageReader(self.region, self.url, reader_constructor=streams)
        reader.fs = S3FileSystem(self.region, self.client, reader_constructor=streams)
        return reader

    def writer(self) -> dcp.StorageWriter:
        writer = S3StorageWriter(self.region, self.url, thread_count=self.WRITER_THREADS)
        writer.fs = S3FileSystem(self.region, self.client)
        return writer

    def read_file(self) -> StateDict:
        with S3FileSystem(self.region, self.client).create_stream(self.url, "rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)

    def write_file(self, whole: StateDict) -> None:
        with S3FileSystem(self.region, self.client).create_stream(self.url, "wb") as file:
            torch.save(whole, file)
