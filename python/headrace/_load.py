"""Loading boxes of stored tensors into memory, for any framework."""

import base64
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypedDict

from headrace import _core
from headrace._errors import UsageError
from headrace._open import StorageOptions, Url, open_counted
from headrace._progress import shown

if TYPE_CHECKING:
    from _typeshed import SupportsItems


class LoadOptions(TypedDict, total=False):
    """Tuning that every loading call takes. All ranks that load together must give the same."""

    over_read_limit: float | None
    read_size: int | None
    requests_in_flight: int | None
    memory_budget: int | None
    progress: bool | None  # By default, only on a terminal. Ranks may differ in this.


@dataclasses.dataclass
class LoadStats:
    """What one rank did for a load. Reads are counted as a server would, metadata included.

    Attributes:
        bytes_needed: The stored size of its tensors and shards.
        bytes_read: What it fetched from the store, in `num_reads` requests with `retries`.
        bytes_exchanged: What it got from other ranks instead.
        peak_bytes_in_flight: The most that its open requests had asked for at one time.
        missing_keys: Names that the checkpoint lacks.
        unexpected_keys: Stored names that no rank takes.
    """

    bytes_needed: int = 0
    bytes_read: int = 0
    num_reads: int = 0
    bytes_exchanged: int = 0
    retries: int = 0
    peak_bytes_in_flight: int = 0
    missing_keys: list[str] = dataclasses.field(default_factory=list)
    unexpected_keys: list[str] = dataclasses.field(default_factory=list)


def add_counts(stats: LoadStats, counters: _core.IoCounters) -> None:
    stats.bytes_read += counters.bytes_read
    stats.num_reads += counters.requests
    stats.retries += counters.retries


class Source:
    """The checkpoint of one load, which is opened once."""

    def __init__(
        self,
        url: Url | _core.Checkpoint,
        storage_options: StorageOptions | None,
        variant: str | None,
    ) -> None:
        self.counters = _core.IoCounters()
        self._url, self._storage_options, self._variant = url, storage_options, variant
        self._checkpoint: _core.Checkpoint | None = None

    @property
    def on_hub(self) -> bool:
        return isinstance(self._url, str) and self._url.strip().lower().startswith("hf://")

    def resolve(self) -> dict[str, str]:
        """What the Hub says of the commit and its files, by URL. Empty for any other store."""
        if not self.on_hub:
            return {}
        return {str(self._url): base64.b64encode(_core.export_lookups(self.open())).decode()}

    def open(self, resolved: dict[str, str] | None = None) -> _core.Checkpoint:
        """`resolved` is from another rank's `resolve`."""
        if self._checkpoint is None:
            lookups = base64.b64decode((resolved or {}).get(str(self._url), ""))
            self._checkpoint = open_counted(
                self._url, self._storage_options, self.counters, self._variant, lookups
            )
        return self._checkpoint


class Target(NamedTuple):
    """A box of a stored tensor, and where it goes in the stored dtype."""

    name: str
    origin: Sequence[int]
    shape: Sequence[int]
    address: int | None  # None sends it to the TileSink.
    strides: Sequence[int] = ()  # In elements; empty means row-major.
    flat: bool = False  # Whether, in the TileSink, it takes runs as well as boxes.


# A tile starts with its target's position, the address of its buffer and its offset there. A run
# goes on with the first of the target's own row-major elements and their number; a box, with its
# origin and shape in the stored tensor.
RunTile = tuple[int, int, int, int, int]
BoxTile = tuple[int, int, int, list[int], list[int]]


class TileSink(Protocol):
    """Takes the bytes of the targets that have no address. Called on threads of the load."""

    gathers: bool  # Whether it holds on to tiles until their target is whole.
    threads: int  # How many may commit at once.

    def allocate(self, size: int) -> int:
        """The address of a buffer of `size` bytes."""

    def free(self, address: int) -> None: ...

    def commit(self, runs: list[RunTile], boxes: list[BoxTile]) -> None:
        """The tiles' memory is used again once this returns."""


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


def core_options(options: "SupportsItems[str, object]", verify: bool = True) -> _core.LoadOptions:
    """Checks the keyword arguments that `LoadOptions` describes."""
    checked = _core.LoadOptions()
    checked.verify = bool(verify)
    checked.progress = shown(dict(options.items()).get("progress"))
    for name, value in options.items():
        if name not in LoadOptions.__annotations__:
            known = ", ".join(LoadOptions.__annotations__)
            raise UsageError(f"unknown argument {name!r}; the tuning options are {known}")
        try:
            if value is not None and name != "progress":
                setattr(checked, name, value)
        except TypeError:
            kind = "number" if name == "over_read_limit" else "int"
            raise UsageError(f"{name} is {value!r}, but must be a positive {kind}") from None
    return checked


@dataclasses.dataclass
class LoadGroup:
    """The ranks with which this one loads; by default, none."""

    host: HostGroup | None = None
    cluster: Cluster | None = None
    series: _core.LoadSeries | None = None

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
            _core.load_tensors(
                checkpoint, targets, options, self.host, self.cluster, tiles, self.series
            )
        )
        return stats
