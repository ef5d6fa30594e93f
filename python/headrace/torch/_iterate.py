"""Handing out a checkpoint's tensors one by one, while the next ones load."""

import collections
import dataclasses
import math
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.distributed as dist

from headrace import _core
from headrace._errors import NotFoundError, UsageError
from headrace._load import Company, LoadOptions, LoadStats, Source, core_options
from headrace._match import Match
from headrace._meeting import Meeting, meet
from headrace._open import StorageOptions, Url
from headrace._selection import KeyFilter, Keys, Rename, listing, renamed
from headrace.torch._allocate import allocate
from headrace.torch._group import ranks_of
from headrace.torch._targets import Stored, Targets, describe

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_READ_AHEAD = 1 << 30
# The window is cut into batches, each one load. Two run at once, so that the link stays busy
# while the last requests of one come to an end.
_BATCHES_IN_WINDOW = 4
_LOADS_AT_ONCE = 2


class Wanted(NamedTuple):
    """A whole stored tensor, and the name and dtype that the caller gets it in."""

    name: str
    stored: Stored
    dtype: torch.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.stored.shape) * self.dtype.itemsize


def _batches(wanted: Sequence[Wanted], limit: int) -> Iterator[tuple[list[Wanted], int]]:
    """Neighbours of at most `limit` bytes in all, or one larger tensor; and their size."""
    batch: list[Wanted] = []
    size = 0
    for each in wanted:
        if batch and size + each.nbytes > limit:
            yield batch, size
            batch, size = [], 0
        batch.append(each)
        size += each.nbytes
    if batch:
        yield batch, size


class _Loading(NamedTuple):
    tensors: collections.deque[tuple[str, torch.Tensor]]
    nbytes: int
    done: Future[LoadStats]


def _load_on(
    stream: torch.cuda.Stream | None, targets: Targets, company: Company, options: _core.LoadOptions
) -> LoadStats:
    """`stream` is the caller's, whose queued work may still use the tensors' memory."""
    with torch.cuda.stream(stream):
        return targets.load(company, options)


def read_ahead_of(
    checkpoint: _core.Checkpoint,
    wanted: Sequence[Wanted],
    device: torch.device,
    window: int,
    meeting: Meeting,
    options: _core.LoadOptions,
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields `wanted` in order. The background threads make no collective calls."""
    pool = ThreadPoolExecutor(_LOADS_AT_ONCE, "headrace-read-ahead")
    ahead: collections.deque[_Loading] = collections.deque()

    def start(batch: list[Wanted], nbytes: int) -> _Loading:
        company, targets = meeting.company(across_hosts=False), Targets(checkpoint)
        with company.preparing():
            tensors = [allocate(each.stored.shape, each.dtype, device) for each in batch]
            for each, tensor in zip(batch, tensors, strict=True):
                if not tensor.is_meta:
                    targets.add(each.stored, [0] * tensor.ndim, tensor)
        stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        named = collections.deque(zip((each.name for each in batch), tensors, strict=True))
        return _Loading(named, nbytes, pool.submit(_load_on, stream, targets, company, options))

    def hand_out() -> Iterator[tuple[str, torch.Tensor]]:
        tensors, _, done = ahead.popleft()
        done.result()
        while tensors:
            yield tensors.popleft()

    try:
        for batch, nbytes in _batches(wanted, window // _BATCHES_IN_WINDOW):
            while len(ahead) > 1 and sum(each.nbytes for each in ahead) + nbytes > window:
                yield from hand_out()
            ahead.append(start(batch, nbytes))
        while ahead:
            yield from hand_out()
    finally:
        pool.shutdown(cancel_futures=True)


@dataclasses.dataclass
class _Plan:
    wanted: list[Wanted]
    match: Match
    terms: str


def iter_tensors(
    url: Url | _core.Checkpoint,
    device: str | int | torch.device = "cpu",
    *,
    dtype: torch.dtype | None = None,
    keys: Keys | None = None,
    rename: Rename | None = None,
    read_ahead: int = DEFAULT_READ_AHEAD,
    variant: str | None = None,
    verify: bool = True,
    group: dist.ProcessGroup | None = None,
    ranks_per_host: int | None = None,
    storage_options: StorageOptions | None = None,
    **options: "Unpack[LoadOptions]",
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the flat name and the value of each tensor, in the order saved, reading ahead.

    Each tensor has memory of its own, and is the caller's to keep. Those that are loading or
    waiting take at most `read_ahead` bytes, or twice the largest tensor if that is more.

    With `group`, the call is collective, every rank must take the same tensors to the end, and
    each byte leaves the store once for each host. Iterating makes no call on the group, so the
    loop may. The other arguments are as for `load`.
    """
    source = Source(url, storage_options, variant)

    def make_plan(checkpoint: _core.Checkpoint) -> _Plan:
        core_options(options, verify)
        if not isinstance(read_ahead, int) or read_ahead < 1:
            raise UsageError(f"read_ahead is {read_ahead!r}, but must be a positive int of bytes")
        names, chosen = renamed(checkpoint, rename), KeyFilter(keys)
        wanted = []
        for name, stored_name in names.items():
            if stored_name in checkpoint.tensors and chosen(name):
                stored = describe(checkpoint, stored_name)
                kind = dtype if dtype and stored.dtype.is_floating_point else stored.dtype
                wanted.append(Wanted(name, stored, kind))
        if missing := chosen.unused():
            raise NotFoundError(f"{checkpoint.url}: has no tensor {listing(missing, names)}")
        terms = repr([read_ahead, *((each.stored.name, each.nbytes) for each in wanted)])
        return _Plan(wanted, Match.of([], [], names), str(zlib.crc32(terms.encode())))

    meeting, plan = meet(ranks_of(group), ranks_per_host, source, make_plan)
    place = torch.device(device)
    return read_ahead_of(
        source.open(), plan.wanted, place, read_ahead, meeting, core_options(options, verify)
    )
