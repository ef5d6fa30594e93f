"""What a loader under test implements."""

from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]


class Unsupported(Exception):
    """From a driver's constructor: the loader cannot run this case, so its arm is skipped."""


@dataclass(frozen=True)
class Setup:
    """What one rank is told before its first run."""

    rank: int
    world_size: int
    host: int
    local_rank: int
    local_size: int
    url: str
    storage_options: dict[str, str]
    params: dict[str, Any]
    workdir: str
    """A local folder that this arm's ranks on one host share."""
    coordinator: str
    """HOST:PORT, a free port of rank 0's host at which the ranks can meet."""
    real_hosts: int
    """The nodes that the ranks run on, however many hosts `ranks_per_host` makes of them."""
    machine_ranks: int
    """The ranks that share this machine's cores."""
    message: Message
    """The whole message, with the fields that the workload adds."""

    def load_settings(self) -> dict[str, Any]:
        """The keys of the case that tune Headrace's loader, as its keyword arguments."""
        names = ("over_read_limit", "read_size", "requests_in_flight", "memory_budget")
        return {name: self.params[name] for name in names if name in self.params}


class Driver:
    """One rank of a loader. For each run the methods are called in order; only `run` is timed."""

    packages: tuple[str, ...] = ()
    """The distributions whose versions go into the result."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def prepare(self, message: Message) -> None:
        """`message["token"]` is fresh for this run, and the same on all ranks."""

    def run(self) -> Message:
        """Returns what it knows of bytes_read, num_reads, bytes_exchanged, retries and metrics."""
        raise NotImplementedError

    def verify(self) -> Message:
        """Returns the evidence that the workload asks for."""
        raise NotImplementedError

    def release(self) -> None:
        """Frees what the run loaded."""

    def close(self) -> None:
        """Called once, at the end."""
