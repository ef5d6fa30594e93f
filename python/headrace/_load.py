"""Loading boxes of stored tensors into memory, for any framework."""

import contextlib
import dataclasses
import os
import socket
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypedDict

from headrace import _core
from headrace._errors import UsageError

if TYPE_CHECKING:
    from _typeshed import SupportsItems


class LoadOptions(TypedDict, total=False):
    """Tuning that every loading call takes. All ranks that load together must give the same."""

    over_read_limit: float | None
    read_size: int | None
    requests_in_flight: int | None
    memory_budget: int | None


@dataclasses.dataclass
class LoadStats:
    """What one rank did for a load. Reads are counted as a server would, metadata included."""

    bytes_needed: int = 0
    bytes_read: int = 0
    num_reads: int = 0
    bytes_exchanged: int = 0
    retries: int = 0
    missing_keys: list[str] = dataclasses.field(default_factory=list)
    unexpected_keys: list[str] = dataclasses.field(default_factory=list)


def add_counts(stats: LoadStats, counters: _core.IoCounters) -> None:
    stats.bytes_read += counters.bytes_read
    stats.num_reads += counters.requests
    stats.retries += counters.retries


class Target(NamedTuple):
    """A box of a stored tensor, and where it goes in the stored dtype."""

    name: str
    origin: Sequence[int]
    shape: Sequence[int]
    address: int | None  # None sends it to the TileSink.
    strides: Sequence[int] = ()  # In elements; empty means row-major.


# A target's position, a row-major box of the stored tensor, and its offset in a buffer.
Tile = tuple[int, list[int], list[int], int]


class TileSink(Protocol):
    """Lends buffers for the targets that have no address. Called on a thread of the load."""

    def acquire(self, size: int) -> int:
        """The address of `size` bytes."""

    def commit(self, tiles: list[Tile]) -> None:
        """Gives back the buffer that has been on loan longest."""


class Cluster(Protocol):
    """Collectives among the ranks of several hosts. Called on a thread of the load."""

    rank: int
    hosts: list[int]  # Of each rank, numbered from zero.

    def all_gather(self, mine: memoryview, everyones: memoryview) -> None: ...

    def all_to_all(
        self, send: memoryview, send_sizes: list[int], receive: memoryview, receive_sizes: list[int]
    ) -> None: ...


class HostGroup(NamedTuple):
    """A rank's place among those of its host. `id` is secret, and fresh for each load."""

    id: str
    rank: int
    size: int
    timeout: float = 600  # Seconds to wait for a rank that is late or frozen.


def host_identity() -> str:
    """Equal for the processes that can reach each other's sockets and so share memory."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {os.stat('/proc/self/ns/net').st_ino} {os.geteuid()}"


def number_hosts(identities: Sequence[Hashable], ranks_per_host: int | None = None) -> list[int]:
    """Each rank's host. `ranks_per_host` cuts one machine into several."""
    if ranks_per_host is not None and ranks_per_host < 1:
        raise UsageError(f"ranks_per_host is {ranks_per_host}, but must be positive")
    numbers: dict[Hashable, int] = {}
    return [
        numbers.setdefault((identity, ranks_per_host and rank // ranks_per_host), len(numbers))
        for rank, identity in enumerate(identities)
    ]


def host_groups(hosts: Sequence[int], token: str) -> list[HostGroup]:
    """Each rank's place, given each rank's host and a fresh secret that all ranks have."""
    places = []
    sizes: dict[int, int] = defaultdict(int)
    for host in hosts:
        places.append((host, sizes[host]))
        sizes[host] += 1
    return [HostGroup(f"{token}-{host}", rank, sizes[host]) for host, rank in places]


def core_options(options: "SupportsItems[str, object]") -> _core.LoadOptions:
    """Checks the keyword arguments that `LoadOptions` describes."""
    checked = _core.LoadOptions()
    for name, value in options.items():
        if name not in LoadOptions.__annotations__:
            known = ", ".join(LoadOptions.__annotations__)
            raise UsageError(f"unknown argument {name!r}; the tuning options are {known}")
        try:
            if value is not None:
                setattr(checked, name, value)
        except TypeError:
            kind = "number" if name == "over_read_limit" else "int"
            raise UsageError(f"{name} is {value!r}, but must be a positive {kind}") from None
    return checked


@dataclasses.dataclass
class Company:
    """The ranks with which this one loads; by default, none."""

    host: HostGroup | None = None
    cluster: Cluster | None = None

    def abandon(self, cause: BaseException) -> None:
        """Takes the place of `load` on a rank that has failed, so that the others fail too."""
        text = f"{type(cause).__name__}: {cause}".encode(errors="backslashreplace").decode()
        _core.abandon_load(text, self.host, self.cluster)

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        """Abandons the load if the body fails. The others wait a minute for it to end."""
        try:
            yield
        except Exception as error:
            self.abandon(error)
            raise

    def load(
        self,
        checkpoint: _core.Checkpoint,
        targets: Sequence[Target],
        options: _core.LoadOptions,
        tiles: TileSink | None = None,
    ) -> LoadStats:
        """Fills every target, whose memory the caller keeps alive. The GIL is released."""
        stats = LoadStats()
        vars(stats).update(
            _core.load_tensors(checkpoint, targets, options, self.host, self.cluster, tiles)
        )
        return stats
