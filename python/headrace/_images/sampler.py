"""A torch Sampler, or any sequence of indices, as a function of seed and epoch."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._errors import UsageError


def _seed_from(*numbers: int) -> int:
    return int.from_bytes(hashlib.sha256(repr(numbers).encode()).digest()[:4], "little")


@contextlib.contextmanager
def _seeded(sampler: Any, seed: int, epoch: int) -> Iterator[None]:
    """Seeds every generator that a sampler may draw from, and then puts them back as they were."""
    shared_seed = _seed_from(seed, epoch)
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(shared_seed)
        stack.callback(np.random.set_state, np.random.get_state())
        np.random.seed(shared_seed)
        if torch := sys.modules.get("torch"):
            seeds = {torch.default_generator: shared_seed}
            own = getattr(sampler, "generator", None)
            if isinstance(own, torch.Generator) and own not in seeds:
                first = own.initial_seed()
                seeds[own] = _seed_from(first, epoch) if epoch else first
            for generator, value in seeds.items():
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(value)
        yield


class Sampler:
    def __init__(self, sampler: Any) -> None:
        has_order = not isinstance(sampler, Iterator | Mapping | set | frozenset | str | bytes)
        if not (has_order and isinstance(sampler, Iterable) and isinstance(sampler, Sized)):
            raise UsageError(
                f"sampler is a {type(sampler).__name__}; give a torch Sampler with a length, or a "
                "sequence of indices"
            )
        self._sampler: Any = sampler
        self._known_epoch: Any = 0
        count = getattr(sampler, "num_replicas", None) or getattr(sampler, "world_size", None)
        self.ranks: int | None = count if hasattr(sampler, "rank") else None
        """How many ranks it divides the samples among, if it gives only one's share."""

    def __len__(self) -> int:
        return len(self._sampler)

    def new_epoch(self) -> int | None:
        """The epoch that the program has given to the sampler's own `set_epoch` since last time."""
        known, self._known_epoch = self._known_epoch, getattr(self._sampler, "epoch", 0)
        is_new = isinstance(self._known_epoch, int) and self._known_epoch != known
        return self._known_epoch if is_new and self._known_epoch >= 0 else None

    def indices(self, seed: int, epoch: int) -> NDArray[np.int64]:
        sampler = self._sampler
        with _seeded(sampler, seed, epoch):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            given = sampler.tolist() if hasattr(sampler, "tolist") else list(sampler)
        self.new_epoch()
        with contextlib.suppress(TypeError, ValueError):
            indices = np.asarray(given)
            if indices.ndim == 1 and (indices.dtype.kind in "iu" or not given):
                return indices.astype(np.int64, copy=False)
        raise UsageError(
            "the sampler must give one integer at a time; of a batch sampler, pass its sampler"
        )
