"""The training loop that every arm of the train benchmark runs."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from headrace import UsageError
from headrace.bench.checkpoint import CheckpointDriver
from headrace.bench.checkpoint.state import StateDict
from headrace.bench.driver import Driver, Message, Setup
from headrace.bench.ingest import Batch, IngestDriver


@dataclasses.dataclass
class LoopTimes:
    """As in the harness's lost_time.h."""

    restore: float = 0.0
    batch_waits: list[float] = dataclasses.field(default_factory=list)
    save_wait: float = 0.0
    rank_wait: float = 0.0
    steps: list[float] = dataclasses.field(default_factory=list)
    saves: list[float] = dataclasses.field(default_factory=list)


def part_of(setup: Setup, name: str) -> Setup:
    """What a driver of the ingest ("images") or checkpoint ("state") benchmark would be told."""
    part = setup.message[name]
    return dataclasses.replace(
        setup, url=part["url"], params=part["params"], message=setup.message | part
    )


class TrainDriver(Driver):
    """One rank. A subclass keeps checkpoints in the folders `step-N` of `setup.url`."""

    images_driver: type[IngestDriver]
    """Yields the batches."""
    state_driver: type[CheckpointDriver] = CheckpointDriver
    """Holds the state."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.holder = self.state_driver(part_of(setup, "state"))
        self.images = self.images_driver(part_of(setup, "images"))
        self.times = LoopTimes()
        self.restored_step = 0

    def restore(self, state: StateDict) -> None:
        """Finds the latest checkpoint and fills `state`, knowing no more than a new job would."""
        raise NotImplementedError

    def save(self, step: int, state: StateDict, background: bool) -> Future[Any]:
        """Also removes all but the last `keep`. The previous save is complete by now."""
        raise NotImplementedError

    def finish(self) -> None:
        """After the last save is complete: waits for removals."""

    def prepare(self, message: Message) -> None:
        self.images.prepare(message)
        if message["save_first"]:
            self.holder.prepare(message)
            state = self.holder.state
            state.generate()
            with own_errors():
                self.save(state.trainer["step"], state.get(), False).result()
            self.finish()
            del state
            self.holder.release()
        self.holder.prepare(message)
        self.times = LoopTimes()

    def run(self) -> Message:
        start = time.monotonic()
        with own_errors():
            self.restore(self.holder.state_dict)
            self.holder.state.set(self.holder.state_dict)
            self.restored_step = self.holder.state.trainer["step"]
            self.times.restore = time.monotonic() - start
            pending = self.train()
            start = time.monotonic()
            pending.result()
        self.finish()
        self.times.save_wait += time.monotonic() - start
        return {}

    def train(self) -> Future[Any]:
        """One epoch. Returns its last save."""
        times, save_after = self.times, set(self.setup.message["save_after"])
        pending: Future[Any] = Future()
        pending.set_result(None)
        start = time.monotonic()
        batches = iter(self.images.batches(self.images.setup.params["transform"]))
        for step in itertools.count(1):
            batch = next(batches, None)
            times.batch_waits.append(time.monotonic() - start)
            if batch is not None:
                self.compute(batch)
            if not self.on_any_rank(batch is not None):
                break
            if step in save_after:
                pending = self.save_after(pending, self.restored_step + step)
            end = time.monotonic()
            times.steps.append(end - start)
            start = end
        return pending

    def compute(self, batch: Batch) -> None:
        """The emulated accelerator. Rows that only pad a rank are free: not all loaders pad."""
        rows = len(batch.labels) if batch.valid is None else np.count_nonzero(batch.valid)
        end = time.monotonic() + rows / self.setup.params["accelerator_rate"]
        self.images.evidence.record(batch)
        time.sleep(max(0.0, end - time.monotonic()))

    def on_any_rank(self, condition: bool) -> bool:
        """Keeps the ranks in step, as their gradients would."""
        if self.setup.world_size == 1:
            return condition
        start, count = time.monotonic(), torch.tensor(int(condition))
        dist.all_reduce(count)
        self.times.rank_wait += time.monotonic() - start
        return bool(count)

    def save_after(self, previous: Future[Any], step: int) -> Future[Any]:
        times, state = self.times, self.holder.state
        due = time.monotonic()
        previous.result()
        start = time.monotonic()
        state_dict = state.get()
        state_dict["trainer"]["step"] = step
        pending = self.save(step, state_dict, self.setup.params["async_save"])
        pending.add_done_callback(lambda _: times.saves.append(time.monotonic() - start))
        times.save_wait += time.monotonic() - due
        return pending

    def verify(self) -> Message:
        # No step changes the state, so it is still as it was restored.
        state = self.holder.verify()
        return {
            "state": state,
            "images": self.images.verify(),
            "times": dataclasses.asdict(self.times),
        }

    def release(self) -> None:
        self.images.release()
        self.holder.release()

    def close(self) -> None:
        self.images.close()
        self.holder.close()


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """DCP's wrapper is no Exception, and its text is a traceback for each rank."""
    try:
        yield
    except dcp.CheckpointException as error:
        raise next(iter(error.failures.values()))[0] from None


class FunctionDriver(Driver):
    def __init__(self, setup: Setup, function: Callable[..., object]) -> None:
        raise UsageError(
            "one function cannot stand for a whole loop; as `function`, name a subclass of "
            "headrace.bench.train.TrainDriver"
        )
