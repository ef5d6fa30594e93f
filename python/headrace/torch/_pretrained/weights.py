"""A checkpoint as transformers takes one: tensors that are read when they are sliced.

transformers first makes a job for every tensor that the model needs, and only then runs them. So
each job is run once on the meta device to see which boxes it takes, and the first real run loads
the boxes of all, on their devices and in their dtypes. They then become the parameters as they are.
"""

import ctypes
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from typing import Any

import torch
import torch.distributed as dist

from headrace import _core
from headrace._load import Source, core_options
from headrace._match import Match
from headrace._meeting import Meeting, meet
from headrace._selection import box_of
from headrace.torch._group import ranks_of
from headrace.torch._read_ahead import Batch, Wanted, batches_of, load_ahead
from headrace.torch._targets import Stored, Targets, describe

Box = tuple[tuple[int, ...], tuple[int, ...]]  # An origin and a shape.
# Takes its part of a tensor to a device.
Job = Callable[["LazyTensor", torch.device], torch.Tensor | None]

_TRIM_EVERY = 64 << 20


@dataclasses.dataclass(frozen=True)
class Settings:
    """Headrace's own arguments of `from_pretrained`."""

    group: dist.ProcessGroup | None
    ranks_per_host: int | None
    read_ahead: int
    verify: bool
    options: Mapping[str, Any]

    def core_options(self) -> _core.LoadOptions:
        return core_options(self.options, self.verify)


@dataclasses.dataclass
class LazyTensor:
    """Stands in for a slice of safetensors."""

    weights: "Weights"
    stored: Stored
    take: Callable[[Stored, Box], torch.Tensor]

    def get_shape(self) -> list[int]:
        return list(self.stored.shape)

    def get_dtype(self) -> str:
        """As safetensors names it, such as BF16 or F8_E4M3."""
        name = str(self.stored.dtype).removeprefix("torch.").removesuffix("fn").upper()
        for long, short in (("FLOAT", "F"), ("UINT", "U"), ("INT", "I"), ("COMPLEX", "C")):
            name = name.replace(long, short)
        return name

    def __getitem__(self, index: Any) -> torch.Tensor:
        origin, shape = box_of(self.stored.name, self.stored.shape, {self.stored.name: index})
        return self.take(self.stored, (tuple(origin), tuple(shape)))


@dataclasses.dataclass
class _Plan:
    match: Match
    terms: str


class Weights:
    """The tensors of one checkpoint, on their way into one model."""

    def __init__(
        self, checkpoint: _core.Checkpoint, settings: Settings, order: Callable[[str], Any]
    ) -> None:
        """`order` is the sorting key by which transformers goes through the names."""
        self._checkpoint, self._settings, self._order = checkpoint, settings, order
        self._wanted: dict[str, list[Wanted]] = defaultdict(list)
        self._is_bounded = False
        self._arriving: Generator[tuple[str, torch.Tensor], None, None] | None = None
        self._arrived: dict[str, torch.Tensor] = {}
        self._untrimmed = 0

    def state_dict(self) -> dict[str, LazyTensor]:
        return {
            name: LazyTensor(self, describe(self._checkpoint, name), self._load_alone)
            for name in self._checkpoint.tensors
        }

    def plan(
        self, stored: Stored, job: Job, device: Any, dtype: torch.dtype | None, is_bounded: bool
    ) -> Callable[[], torch.Tensor | None]:
        """Returns what runs `job`. If `is_bounded`, the stored tensors may not all fit at once."""
        place, kind = torch.device("cpu" if device is None else device), dtype or stored.dtype
        self._is_bounded |= is_bounded
        names: dict[Box, str] = {}

        def record(stored: Stored, box: Box) -> torch.Tensor:
            if box not in names:
                names[box] = f"{stored.name} {len(self._wanted[stored.name])}"
                self._wanted[stored.name].append(Wanted(names[box], stored, *box, kind, place))
            return torch.empty(box[1], dtype=kind, device="meta")

        def take(stored: Stored, box: Box) -> torch.Tensor:
            return self._take(names.pop(box)) if box in names else self._load_alone(stored, box)

        if self._arriving is None:
            job(LazyTensor(self, stored, record), torch.device("meta"))
        return lambda: job(LazyTensor(self, stored, take), place)

    def finish(self) -> None:
        """Takes part in what other ranks have yet to load, and compares checksums."""
        for _ in self._start():
            pass

    def close(self) -> None:
        self._arrived.clear()
        if self._arriving is not None:
            self._arriving.close()

    def _take(self, name: str) -> torch.Tensor:
        arriving = self._start()
        while name not in self._arrived:
            self._arrived.update([next(arriving)])
        tensor = self._arrived.pop(name)
        self._untrimmed += tensor.nbytes if tensor.is_cpu else 0
        if self._untrimmed >= _TRIM_EVERY:
            # Experts are freed once they are stacked, but malloc would keep their pages.
            ctypes.CDLL(None).malloc_trim(0)
            self._untrimmed = 0
        return tensor

    def _load_alone(self, stored: Stored, box: Box) -> torch.Tensor:
        targets = Targets(self._checkpoint)
        tensor = Wanted("", stored, *box, stored.dtype, torch.device("cpu")).add_to(targets)
        targets.load(Meeting().load_group(), self._settings.core_options())
        return tensor

    def _start(self) -> Generator[tuple[str, torch.Tensor], None, None]:
        if self._arriving is None:
            self._arriving = self._load_in_turn() if self._is_bounded else self._load_at_once()
        return self._arriving

    def _meet(self, terms: str) -> Meeting:
        ranks, source = ranks_of(self._settings.group), Source(self._checkpoint, None, None)
        plan = _Plan(Match.of([], [], []), terms)
        return meet(ranks, self._settings.ranks_per_host, source, lambda _: plan)[0]

    def _load_at_once(self) -> Generator[tuple[str, torch.Tensor], None, None]:
        meeting, targets = self._meet("at once"), Targets(self._checkpoint)
        with meeting.loading():
            load_group = meeting.load_group()
            with load_group.preparing():
                tensors = {
                    each.name: each.add_to(targets)
                    for boxes in self._wanted.values()
                    for each in boxes
                }
            targets.load(load_group, self._settings.core_options())
        del targets
        for name in list(tensors):
            yield name, tensors.pop(name)

    def _load_in_turn(self) -> Generator[tuple[str, torch.Tensor], None, None]:
        window, tensors = self._settings.read_ahead, self._checkpoint.tensors
        meeting = self._meet(f"{window} ahead")
        names = sorted(tensors, key=self._order)
        parts = (Batch(self._wanted[name], tensors[name].nbytes) for name in names)
        options = self._settings.core_options()
        yield from load_ahead(self._checkpoint, batches_of(parts, window), window, meeting, options)
