"""Tensors that stand for stored ones, and fetch their values only if something needs them."""

import dataclasses
import math
import re
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from headrace import _core
from headrace._load import LoadGroup, LoadStats
from headrace.torch._allocate import allocate
from headrace.torch._internals import hollow_tensor, map_instances, restride_hollow
from headrace.torch._targets import Stored, Targets, describe

# The bytes that are read ahead of a tensor whose values are needed: at first, and at most.
_FIRST_READ_AHEAD = 1 << 20
_LAST_READ_AHEAD = 512 << 20


@dataclasses.dataclass
class Series:
    """The tensors whose names differ only in numbers, which a model is likely to treat alike."""

    members: list["weakref.ref[Weight]"] = dataclasses.field(default_factory=list)
    bytes_fetched: int = 0
    read_back: bool = False  # Whether the model looks at what it has copied from them.


class Weight:
    """A stored tensor, and all that stand for it or for a part of it."""

    def __init__(self, reader: "WeightReader", stored: Stored, series: Series) -> None:
        self.reader, self.stored, self.series = reader, stored, series
        self.nbytes = math.prod(stored.shape) * stored.dtype.itemsize
        self.position = len(series.members)
        series.members.append(weakref.ref(self))
        self.whole = torch.empty(stored.shape, dtype=stored.dtype, device="meta")
        self.value: torch.Tensor | None = None
        self.deferred: list[weakref.ref[Deferred]] = []

    def tensor(self) -> torch.Tensor:
        if self.value is not None:
            return self.value
        return Deferred(self, self.whole, torch.device("cpu"), self.whole, (), self._fetched)

    def settle(self) -> None:
        """Gives all its deferred tensors their values, before any of those can be changed."""
        with self.reader.lock:
            if self.value is None:
                self.reader.fetch(self)
            for reference in self.deferred:
                if (tensor := reference()) is not None:
                    tensor.value = tensor.compute()
            self.deferred.clear()

    def _fetched(self) -> torch.Tensor:
        assert self.value is not None
        return self.value


class WeightReader:
    """Hands out the tensors of one checkpoint, and fetches those whose values are needed."""

    def __init__(self, checkpoint: _core.Checkpoint, options: _core.LoadOptions) -> None:
        self.checkpoint = checkpoint
        self.lock = threading.RLock()
        self.bytes_alone = 0  # Loaded without the other ranks.
        self._options = options

    def tensors(self, names: Sequence[str]) -> Iterator[tuple[str, torch.Tensor]]:
        """Keeps no tensor that it has yielded, so fetched values last only while in use."""
        series: dict[str, Series] = defaultdict(Series)
        coming = deque(
            Weight(self, describe(self.checkpoint, name), series[re.sub(r"\d+", "0", name)])
            for name in names
        )
        while coming:
            yield coming[0].stored.name, coming.popleft().tensor()

    def fetch(self, weight: Weight) -> None:
        """Also fetches the next of its series: twice as many bytes each time, up to a limit."""
        series, batch = weight.series, [weight]
        room = min(max(series.bytes_fetched, _FIRST_READ_AHEAD), _LAST_READ_AHEAD)
        for position in range(weight.position + 1, len(series.members)):
            if (later := series.members[position]()) is not None:
                room -= later.nbytes
                if room < 0 or later.value is not None:
                    break
                batch.append(later)
        targets = Targets(self.checkpoint)
        values = [allocate(w.stored.shape, w.stored.dtype, torch.device("cpu")) for w in batch]
        for each, value in zip(batch, values, strict=True):
            targets.add(each.stored, [0] * value.ndim, value)
        series.bytes_fetched += self.load_alone(targets).bytes_needed
        for each, value in zip(batch, values, strict=True):
            each.value = value

    def load_alone(self, targets: Targets) -> LoadStats:
        stats = targets.load(LoadGroup(), self._options)
        self.bytes_alone += stats.bytes_needed
        return stats


class Deferred(torch.Tensor):
    """A stored tensor, or a view or copy of one, that has no memory yet.

    An operation on it fetches the stored tensor and runs on real values, unless a `Recorder` takes
    the operation first.
    """

    weight: Weight
    layout_of: torch.Tensor  # On the meta device: its own shape, strides and dtype.
    source: torch.Tensor  # The view of `weight.whole` that its elements come from.
    changes: tuple[str, ...]  # Of dtype, from the stored one: each is "convert" or "reinterpret".
    compute: Callable[[], torch.Tensor]  # Valid once those that it was made from have values.
    value: torch.Tensor | None

    # Torch knows this very function as "no override", and skips it.
    __torch_function__ = torch.nn.Parameter.__torch_function__

    def __new__(
        cls,
        weight: Weight,
        layout_of: torch.Tensor,
        device: torch.device,
        source: torch.Tensor,
        changes: tuple[str, ...],
        compute: Callable[[], torch.Tensor],
    ) -> "Deferred":
        self = hollow_tensor(cls, layout_of, device)
        self.weight, self.layout_of, self.source = weight, layout_of, source
        self.changes, self.compute, self.value = changes, compute, None
        weight.deferred.append(weakref.ref(self))
        return self

    def settled(self) -> torch.Tensor:
        self.weight.settle()
        assert self.value is not None
        return self.value

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        real_args, real_kwargs = with_values((args, kwargs or {}))
        result = func(*real_args, **real_kwargs)
        if torch.Tag.inplace_view in func.tags and isinstance(args[0], Deferred):
            restride_hollow(args[0], result)
            return args[0]
        return result


def with_values(tree: Any) -> Any:
    """`tree`, with a real tensor for each deferred one in its lists, tuples and dicts."""
    return map_instances(Deferred, Deferred.settled, tree)


# The methods that reach a tensor's memory without going through torch's dispatcher.
RAW_ACCESS = (
    *("data_ptr", "untyped_storage", "storage", "numpy", "tolist", "share_memory_", "apply_"),
    *("__array__", "__dlpack__", "__deepcopy__", "__reduce_ex__", "__repr__", "__format__"),
)


def _on_value(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(self.settled(), name)(*args, **kwargs)


for _name in RAW_ACCESS:
    setattr(Deferred, _name, _on_value(_name))
