"""The `keys`, `rename` and `slices` of a load."""

import difflib
import fnmatch
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any

from headrace import _core
from headrace._errors import UsageError

Keys = str | Iterable[str] | Callable[[str], bool]
Rename = Mapping[str, str | None] | Callable[[str], str | None]
Index = slice | EllipsisType
Slices = Mapping[str, Index | Sequence[Index]]


def renamed(checkpoint: _core.Checkpoint, rename: Rename | None) -> dict[str, str]:
    """The stored name of each tensor and plain value, by the name that the caller uses."""
    names: dict[str, str] = {}
    for stored in checkpoint.paths:
        name = rename(stored) if callable(rename) else (rename or {}).get(stored, stored)
        if name is not None and names.setdefault(name, stored) != stored:
            raise UsageError(f"rename gives both '{names[name]}' and '{stored}' the name '{name}'")
    return names


def _branches_to(name: str) -> Iterator[str]:
    yield name
    while "." in name:
        name = name.rpartition(".")[0]
        yield name


class KeyFilter:
    """Chooses flat names. A key is a name, a branch above names, or a pattern such as `*.bias`."""

    def __init__(self, keys: Keys | None) -> None:
        self._test = keys if callable(keys) else (lambda name: keys is None)
        listed = [] if keys is None or callable(keys) else [keys] if isinstance(keys, str) else keys
        self._used = dict.fromkeys(listed, False)
        if strange := [key for key in self._used if not isinstance(key, str)]:
            raise UsageError(f"keys holds {strange[0]!r}; give names such as 'model.0.weight'")
        self._patterns = {
            key: re.compile(fnmatch.translate(key)) for key in self._used if re.search("[*?]", key)
        }

    def __call__(self, name: str) -> bool:
        found = [branch for branch in _branches_to(name) if branch in self._used]
        found += [key for key, pattern in self._patterns.items() if pattern.match(name)]
        self._used.update(dict.fromkeys(found, True))
        return bool(found) or self._test(name)

    def unused(self) -> list[str]:
        """The keys that have chosen nothing so far."""
        return [key for key, used in self._used.items() if not used]


def box_of(name: str, shape: Sequence[int], slices: Slices) -> tuple[list[int], list[int]]:
    """The origin and shape of what `slices` takes from the tensor `name`."""
    given = slices.get(name, ())
    indices: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    marks = [position for position, index in enumerate(indices) if index is ...]
    position = marks[0] if marks else len(indices)
    del indices[position : position + 1]
    indices[position:position] = [slice(None)] * (len(shape) - len(indices))
    runs: list[Any]
    try:
        runs = [range(size)[index] for size, index in zip(shape, indices, strict=True)]
    except (TypeError, ValueError, IndexError):
        runs = [None]
    if not all(isinstance(run, range) and run.step == 1 for run in runs):
        raise UsageError(
            f"slices['{name}'] is {given!r}; give at most one slice, without a step, for each "
            f"dimension of {list(shape)}"
        )
    return [run.start for run in runs], [len(run) for run in runs]


def listing(names: Sequence[str], similar_to: Collection[str] = ()) -> str:
    """A few of `names` for a message, with a guess at what the first should be."""
    text = ", ".join(map(repr, names[:3]))
    if len(names) > 3:
        text += f" and {len(names) - 3} more"
    guesses = difflib.get_close_matches(str(names[0]), similar_to, n=1)
    return f"{text} (it has {guesses[0]!r})" if guesses else text
