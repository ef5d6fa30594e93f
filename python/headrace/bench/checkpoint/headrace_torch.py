"""Headrace behind stock dcp.load and dcp.save."""

import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import headrace.torch as hrt
from headrace.bench import ranks
from headrace.bench.checkpoint.driver import CheckpointDriver
from headrace.bench.checkpoint.state import StateDict
from headrace.bench.driver import Message


class HeadraceTorch(CheckpointDriver):
    def load(self) -> Message:
        """The reader takes every format, and each rank reads its own slices of one file too."""
        setup = self.setup
        reader = hrt.Reader(
            self.url,
            storage_options=setup.storage_options,
            share=setup.params["share"],
            group=dist.group.WORLD,
            ranks_per_host=setup.params["ranks_per_host"],
            **setup.load_settings(),
        )
        dcp.load(self.state_dict, storage_reader=reader)
        return ranks.report_of(reader.stats)

    def writer(self) -> dcp.StorageWriter:
        return hrt.Writer(self.url, storage_options=self.setup.storage_options)

    def write_file(self, whole: StateDict) -> None:
        hrt.save(whole, self.url, storage_options=self.setup.storage_options)
