"""What every torch loader of the checkpoint benchmark does around its own load and save."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from headrace.bench import ranks
from headrace.bench.checkpoint.parallel import make_meshes
from headrace.bench.checkpoint.state import (
    BareState,
    StateDict,
    TrainingState,
    flatten,
    leaves,
    local,
    needs_placed_tensors,
)
from headrace.bench.driver import Driver, Message, Setup, Unsupported


class CheckpointDriver(Driver):
    """A subclass gives a DCP reader and writer for `url`, and a way to read and write one file."""

    packages: tuple[str, ...] = ("torch",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if needs_placed_tensors(setup) and not hasattr(dcp, "CheckpointableTensor"):
            raise Unsupported("this case needs a torch with DCP's CheckpointableTensor")
        self.device = ranks.choose_device(setup)
        ranks.join_process_group(setup)
        self.meshes = make_meshes(setup)
        self.saves = setup.params["operation"] == "save"
        self.one_file = setup.message["format"] != "dcp"
        self.background_group: Any = dist.new_group() if setup.params.get("async_save") else None
        self.url = setup.url
        self.state: Any = None
        self.state_dict: StateDict = {}
        self.metrics: dict[str, float] = {}

    def reader(self) -> dcp.StorageReader:
        raise NotImplementedError

    def writer(self) -> dcp.StorageWriter:
        raise NotImplementedError

    def read_file(self) -> StateDict:
        """Called on rank 0 only."""
        raise NotImplementedError

    def write_file(self, whole: StateDict) -> None:
        """Called on rank 0 only."""
        raise NotImplementedError

    @contextlib.contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Adds the time taken to the run's metric for `step`."""
        name, start = f"{step}_seconds", time.perf_counter()
        yield
        self.metrics[name] = self.metrics.get(name, 0) + time.perf_counter() - start

    def prepare(self, message: Message) -> None:
        self.url = message.get("url", self.url)
        self.metrics = {}
        kind = TrainingState if self.setup.message["generated"] else BareState
        self.state = kind(self.setup, self.meshes)
        if self.saves:
            self.state.generate()
        with self.timed("get_state_dict"):
            self.state_dict = self.state.get()
        self.wait_for_device()

    def run(self) -> Message:
        try:
            report = (self.save() if self.saves else self.load()) or {}
        except dcp.CheckpointException as error:
            # It is no Exception, and its text is a traceback for each rank.
            raise next(iter(error.failures.values()))[0] from None
        self.wait_for_device()
        return report

    def wait_for_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def load(self) -> Message | None:
        if self.one_file:
            self.broadcast(self.read_file() if self.setup.rank == 0 else {})
        else:
            dcp.load(self.state_dict, storage_reader=self.reader())
        return None

    def broadcast(self, whole: StateDict) -> None:
        """Fills the state dict of every rank from the whole one of rank 0."""
        stored = flatten(whole)
        # Tensors go as their shapes first, since a rank knows only those of its own stage.
        outline = [{n: v.to("meta") if torch.is_tensor(v) else v for n, v in stored.items()}]
        dist.broadcast_object_list(outline)
        targets = flatten(self.state_dict)
        for name, container, key in leaves(self.state_dict):
            if not torch.is_tensor(targets[name]):
                container[key] = outline[0][name]
        message = self.setup.message
        is_replicated = message["parallelism"] in ("none", "ddp")
        for name in sorted([*message["tensors"], *message["elsewhere"]]):
            if is_replicated:
                if self.setup.rank == 0:
                    targets[name].copy_(stored[name])
                dist.broadcast(targets[name], 0)
                continue
            like = outline[0][name]
            tensor = stored.get(name, torch.empty(like.shape, dtype=like.dtype))
            tensor = tensor.detach().contiguous()
            dist.broadcast(tensor, 0)
            if name in targets:
                cut = message["tensors"][name]["slices"]
                local(targets[name]).copy_(tensor[tuple(slice(*bounds) for bounds in cut)])

    def save(self) -> Message | None:
        if self.background_group is not None:
            with self.timed("blocked"):
                pending: Any = dcp.async_save(
                    self.state_dict,
                    storage_writer=self.writer(),
                    process_group=self.background_group,
                )
            with self.timed("transfer"):
                pending.result()
        elif self.one_file:
            with self.timed("blocked"):
                with self.timed("gather"):
                    whole = self.state.gather()
                with self.timed("transfer"):
                    if self.setup.rank == 0:
                        self.write_file(whole)
        else:
            with self.timed("blocked"), self.timed("transfer"):
                dcp.save(self.state_dict, storage_writer=self.writer())
        return None

    def verify(self) -> Message:
        """A save needs no evidence: the harness reads it back."""
        if self.saves:
            return {"metrics": self.metrics}
        with self.timed("set_state_dict"):
            self.state.set(self.state_dict)
        held = flatten(self.state.get())
        return {
            "digests": {
                name: ranks.sha256(local(held[name])) for name in self.setup.message["tensors"]
            },
            "values": {name: held[name] for name in self.setup.message["values"]},
            "metrics": self.metrics,
        }

    def release(self) -> None:
        self.state = None
        self.state_dict = {}


class FunctionDriver(CheckpointDriver):
    """The user's `function(url, state_dict)`, which fills the state dict in place or saves it."""

    def __init__(self, setup: Setup, function: Callable[[str, StateDict], object]) -> None:
        super().__init__(setup)
        self.function = function

    def run(self) -> Message:
        self.function(self.url, self.state_dict)
        return {}
