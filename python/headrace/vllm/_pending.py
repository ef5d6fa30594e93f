"""The copies that have been recorded and not yet made."""

import bisect
import dataclasses
from typing import NamedTuple

import torch

from headrace.torch._internals import storage_identity
from headrace.torch._targets import Stored
from headrace.vllm._deferred import Series, WeightReader
from headrace.vllm._geometry import Region


class Copy(NamedTuple):
    """`destination` is to get the box of its own shape at `origin`."""

    reader: WeightReader
    stored: Stored
    series: Series
    origin: list[int]
    destination: torch.Tensor
    region: Region


def _start(copy: Copy) -> int:
    return copy.region.start


@dataclasses.dataclass
class _Storage:
    copies: list[Copy] = dataclasses.field(default_factory=list)  # By start.
    longest: int = 0


class PendingCopies:
    """Found by the memory that they write."""

    def __init__(self) -> None:
        self._storages: dict[int, _Storage] = {}

    def __bool__(self) -> bool:
        return bool(self._storages)

    def add(self, copy: Copy) -> None:
        """The caller has taken those that it overlaps."""
        identity = storage_identity(copy.destination.untyped_storage())
        storage = self._storages.setdefault(identity, _Storage())
        bisect.insort(storage.copies, copy, key=_start)
        storage.longest = max(storage.longest, copy.region.end - copy.region.start)

    def take_overlapping(self, tensor: torch.Tensor) -> list[Copy]:
        storage = self._storages.get(storage_identity(tensor.untyped_storage()))
        if storage is None or tensor.numel() == 0:
            return []
        region, copies = Region.of(tensor), storage.copies
        first = bisect.bisect_right(copies, region.start - storage.longest, key=_start)
        last = bisect.bisect_left(copies, region.end, key=_start)
        found = [at for at in range(first, last) if copies[at].region.may_overlap(region)]
        return [copies.pop(at) for at in reversed(found)]

    def take_storage(self, tensor: torch.Tensor) -> list[Copy]:
        return self._storages.pop(storage_identity(tensor.untyped_storage()), _Storage()).copies

    def take_all(self) -> list[Copy]:
        storages, self._storages = self._storages, {}
        return [copy for storage in storages.values() for copy in storage.copies]
