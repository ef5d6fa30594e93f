"""What every ingest driver shares: the timed loop, the consumer and the evidence."""

import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from headrace.bench.driver import Driver, Message, Setup
from headrace.bench.ingest import traces

T = TypeVar("T")


class Batch(NamedTuple):
    """Arrays or tensors, with a row for each image."""

    images: Any
    """Normalised float32, NCHW; a list of those if the transform has several views."""
    labels: Any
    indices: Any
    """Each sample's place in the dataset."""
    valid: Any = None
    """False for rows that only pad the ranks to equal steps."""


class Consumer:
    """Takes the batches and does nothing with them."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @contextmanager
    def epoch(self) -> Iterator[None]:
        yield

    def step(self, batch: Batch) -> None:
        pass

    def validate(self, batches: Callable[[], Iterable[Batch]]) -> dict[str, float]:
        """Runs after the timed window, and returns metrics."""
        return {}


class EmulatedAccelerator(Consumer):
    def step(self, batch: Batch) -> None:
        time.sleep(len(batch.labels) / self.setup.params["accelerator_rate"])


def make_consumer(setup: Setup) -> Consumer:
    if setup.params["consumer"] == "resnet50":
        from headrace.bench.ingest.training import Training

        return Training(setup)
    return EmulatedAccelerator(setup) if setup.params["consumer"] == "sleep" else Consumer(setup)


def quadrant_means(image: np.ndarray) -> list[float]:
    """For each channel: top left, top right, bottom left, bottom right."""
    halves = (np.array_split(half, 2, axis=2) for half in np.array_split(image, 2, axis=1))
    means = [quadrant.mean(axis=(1, 2)) for pair in halves for quadrant in pair]
    return np.stack(means, axis=1).ravel().tolist()


class Evidence:
    """What one rank was given in one run, in the form that the harness checks."""

    def __init__(self, probes: int, traced: int = 0) -> None:
        self.probe_count = probes
        self.traced_count = traced
        self.indices: list[int] = []
        self.labels: list[int] = []
        self.probes: dict[int, list[float]] = {}
        self.lines: dict[int, list[np.ndarray]] = {}
        self.kinds: set[str] = set()
        self.waits: list[float] = []
        self.steps: list[float] = []
        self.metrics: dict[str, float] = {}

    def record(self, batch: Batch) -> None:
        views, indices = traces.views_of(batch.images), np.asarray(batch.indices)
        for images in views:
            if len(images) != len(indices):
                raise ValueError(f"a batch has {len(images)} images but {len(indices)} indices")
        valid = np.ones(len(indices), bool) if batch.valid is None else np.asarray(batch.valid)
        self.indices += indices[valid].tolist()
        self.labels += np.asarray(batch.labels)[valid].tolist()
        self.kinds.add(traces.kind_of(views))
        for row in np.flatnonzero(valid & (indices < self.probe_count)):
            self.probes[int(indices[row])] = quadrant_means(views[0][row])
        for row in np.flatnonzero(valid & (indices < self.traced_count)):
            self.lines[int(indices[row])] = [traces.lines_of(images[row]) for images in views]

    def message(self) -> Message:
        return {
            "indices": self.indices,
            "labels": self.labels,
            "probes": list(self.probes.items()),
            "traces": [(index, traces.traces(views)) for index, views in self.lines.items()],
            "kinds": sorted(self.kinds),
            "waits": self.waits,
            "steps": self.steps,
            "metrics": self.metrics,
        }


class IngestDriver(Driver):
    """One rank. A subclass yields the batches of an epoch; this class consumes and times them."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.consumer = make_consumer(setup)
        self.cores = max(1, len(os.sched_getaffinity(0)) // setup.machine_ranks)
        self.listing_path = Path()
        self.evidence = Evidence(0)

    def batches(self, transform: str) -> Iterable[Batch]:
        """This rank's share of one epoch, under the transform of that name."""
        raise NotImplementedError

    def traffic(self) -> Message:
        """What the loader knows of the last epoch's bytes_read, num_reads and retries."""
        return {}

    def listing(self, make: Callable[[], T]) -> T:
        """Times a listing. Unless the format is read directly, one rank makes it for its host."""
        setup = self.setup
        start = time.monotonic()
        if setup.local_size == 1 or setup.params["format"] == "jpeg":
            listed = make()
        else:
            path = self.listing_path
            if setup.local_rank == 0 and not path.exists():
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                path.with_suffix(".part").write_bytes(pickle.dumps(make()))
                path.with_suffix(".part").rename(path)
            while not path.exists():
                time.sleep(0.002)
            listed = pickle.loads(path.read_bytes())
        self.evidence.metrics.setdefault("listing_seconds", time.monotonic() - start)
        return listed

    def prepare(self, message: Message) -> None:
        self.listing_path = Path(
            self.setup.workdir, f"listing-{message['token']}-{self.setup.host}"
        )
        self.evidence = Evidence(self.setup.message["probes"], self.setup.message.get("traced", 0))

    def run(self) -> Message:
        evidence = self.evidence
        with self.consumer.epoch():
            asked = time.monotonic()
            for batch in self.batches(self.setup.params["transform"]):
                evidence.record(batch)
                received = time.monotonic()
                evidence.waits.append(received - asked)
                self.consumer.step(batch)
                asked = time.monotonic()
                evidence.steps.append(asked - received)
        return self.traffic()

    def verify(self) -> Message:
        metrics = dict(self.evidence.metrics)
        metrics |= self.consumer.validate(lambda: self.batches("eval"))
        return self.evidence.message() | {"metrics": metrics}

    def release(self) -> None:
        self.listing_path.unlink(missing_ok=True)


class FunctionDriver(IngestDriver):
    """The user's `batches(setup, transform)`, which yields (images, labels, indices)."""

    def __init__(self, setup: Setup, function: Callable[[Setup, str], Iterable[Any]]) -> None:
        super().__init__(setup)
        self.function = function

    def batches(self, transform: str) -> Iterable[Batch]:
        return (Batch(*batch) for batch in self.function(self.setup, transform))


class Idle(Driver):
    """Stands in for a rank that the first worker runs under a trainer."""

    def run(self) -> Message:
        return {}

    def verify(self) -> Message:
        return {}
