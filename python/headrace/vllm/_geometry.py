"""Where strided views lie: in a stored tensor, and against each other in memory."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

Step = tuple[int, int]  # The size and stride of a dimension.


def _merged(steps: Iterable[Step]) -> list[Step]:
    """The same walk through memory in the fewest dimensions."""
    merged: list[Step] = []
    for size, stride in steps:
        if size > 1:
            if merged and merged[-1][1] == size * stride:
                size *= merged.pop()[0]
            merged.append((size, stride))
    return merged


def _index_of(offset: int, strides: Sequence[int]) -> list[int]:
    index = []
    for stride in strides:
        position, offset = divmod(offset, stride)
        index.append(position)
    return index


def as_box(
    whole: torch.Tensor, view: torch.Tensor, destination: torch.Tensor
) -> tuple[list[int], torch.Tensor] | None:
    """Restates `destination.copy_(view)` as the copy of one box of the row-major `whole`.

    Returns the box's origin and a view of `destination` in its shape, or None if there is no such
    box or view. `view` and `destination` have one shape, with at least one element.
    """
    sizes, strides = view.shape, view.stride()
    order = sorted(range(view.ndim), key=lambda dimension: -strides[dimension])
    steps = _merged((sizes[dimension], strides[dimension]) for dimension in order)
    first = int(view.storage_offset())
    last = first + sum((size - 1) * stride for size, stride in steps)
    origin, end = _index_of(first, whole.stride()), _index_of(last, whole.stride())
    shape = [b - a + 1 for a, b in zip(origin, end, strict=True)]
    if min(shape, default=1) < 1 or _merged(zip(shape, whole.stride(), strict=True)) != steps:
        return None
    try:
        return origin, destination.permute(order).view(shape)
    except RuntimeError:
        return None


class Region(NamedTuple):
    """The bytes of its storage that a tensor with elements covers."""

    start: int
    end: int
    steps: tuple[Step, ...]  # In bytes, by falling stride; the last walks through an element.

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Region":
        width = tensor.itemsize
        steps = [(n, step * width) for n, step in zip(tensor.shape, tensor.stride(), strict=True)]
        steps = _merged([*sorted(steps, key=lambda step: -step[1]), (width, 1)])
        start = int(tensor.storage_offset()) * width
        return cls(start, start + 1 + sum((n - 1) * stride for n, stride in steps), tuple(steps))

    def may_overlap(self, other: "Region") -> bool:
        """False only if they share no byte."""
        if self.end <= other.start or other.end <= self.start:
            return False
        # Ranges of columns interleave, but keep apart within each row.
        for row in {stride for _, stride in self.steps + other.steps if stride > 1}:
            distance = (other.start - self.start) % row
            if self._width_in(row) <= distance <= row - other._width_in(row):
                return False
        return True

    def repeats_bytes(self) -> bool:
        """Whether two elements may share memory."""
        reach = 1
        for size, stride in reversed(self.steps):
            if stride < reach:
                return True
            reach += (size - 1) * stride
        return False

    def _width_in(self, row: int) -> int:
        """How far it reaches from its start, if offsets are taken modulo `row`."""
        return 1 + sum((size - 1) * stride for size, stride in self.steps if stride % row)
