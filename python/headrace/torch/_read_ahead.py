"""Loading new tensors in the background, a bounded way ahead of whoever takes them."""

import collections
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch

from headrace import _core
from headrace._errors import UsageError
from headrace._load import LoadGroup, LoadStats
from headrace._meeting import Meeting
from headrace._progress import ProgressBar
from headrace.torch._allocate import allocate
from headrace.torch._targets import Stored, Targets

DEFAULT_READ_AHEAD = 1 << 30
# The window is cut into batches, each one load. Two run at once, so that the link stays busy
# while the last requests of one come to an end.
_BATCHES_IN_WINDOW = 4
_LOADS_AT_ONCE = 2


class Wanted(NamedTuple):
    """A box of a stored tensor, and how the caller gets it."""

    name: str
    stored: Stored
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def add_to(self, targets: Targets) -> torch.Tensor:
        """A new tensor, which the load of `targets` fills."""
        tensor = allocate(self.shape, self.dtype, self.device)
        if not tensor.is_meta:
            targets.add(self.stored, self.origin, tensor)
        return tensor


class Batch(NamedTuple):
    wanted: list[Wanted]
    nbytes: int  # What counts against the window. Ranks that load together give the same.


def batches_of(parts: Iterable[Batch], window: int) -> list[Batch]:
    """Joins neighbours."""
    if not isinstance(window, int) or window < 1:
        raise UsageError(f"read_ahead is {window!r}, but must be a positive int of bytes")
    batches: list[Batch] = []
    for wanted, nbytes in parts:
        if not batches or batches[-1].nbytes + nbytes > window // _BATCHES_IN_WINDOW:
            batches.append(Batch([], 0))
        batches[-1].wanted.extend(wanted)
        batches[-1] = Batch(batches[-1].wanted, batches[-1].nbytes + nbytes)
    return batches


class _Loading(NamedTuple):
    tensors: collections.deque[tuple[str, torch.Tensor]]
    nbytes: int
    done: Future[LoadStats]


def _load_after(
    streams: list[torch.cuda.Stream],
    targets: Targets,
    load_group: LoadGroup,
    options: _core.LoadOptions,
) -> LoadStats:
    """Work that the caller has queued on `streams` may still use the tensors' memory."""
    for stream in streams:
        torch.cuda.current_stream(stream.device).wait_stream(stream)
    return targets.load(load_group, options)


def load_ahead(
    checkpoint: _core.Checkpoint,
    batches: Sequence[Batch],
    window: int,
    meeting: Meeting,
    options: _core.LoadOptions,
) -> Generator[tuple[str, torch.Tensor], None, None]:
    """Yields each name and tensor in order. The background threads make no collective calls."""
    series = _core.LoadSeries()
    if options.verify and meeting.is_alone and checkpoint.format == "safetensors":
        whole = {
            each.stored.name
            for batch in batches
            for each in batch.wanted
            if each.shape == each.stored.shape and each.device.type != "meta"
        }
        series.expect_files(checkpoint, whole)
    progress, options.progress = options.progress, False
    pool = ThreadPoolExecutor(_LOADS_AT_ONCE, "headrace-read-ahead")
    ahead: collections.deque[_Loading] = collections.deque()

    def start(batch: Batch) -> _Loading:
        load_group, targets = meeting.load_group(across_hosts=False), Targets(checkpoint)
        load_group.series = series
        with load_group.preparing():
            tensors = collections.deque((each.name, each.add_to(targets)) for each in batch.wanted)
        gpus = {tensor.device for _, tensor in tensors if tensor.is_cuda}
        streams = [torch.cuda.current_stream(gpu) for gpu in gpus]
        done = pool.submit(_load_after, streams, targets, load_group, options)
        return _Loading(tensors, batch.nbytes, done)

    def hand_out() -> Generator[tuple[str, torch.Tensor], None, None]:
        tensors, nbytes, done = ahead.popleft()
        done.result()
        bar.advance(nbytes)
        while tensors:
            yield tensors.popleft()

    total = sum(batch.nbytes for batch in batches)
    with ProgressBar(progress, f"Loading {checkpoint.url}", total) as bar:
        try:
            for batch in batches:
                while len(ahead) > 1 and sum(each.nbytes for each in ahead) + batch.nbytes > window:
                    yield from hand_out()
                ahead.append(start(batch))
            while ahead:
                yield from hand_out()
            series.check_files()
        finally:
            series.stop()
            pool.shutdown(cancel_futures=True)
