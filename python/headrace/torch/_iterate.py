"""Handing out a checkpoint's tensors one by one, while the next ones load."""

import dataclasses
import math
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from headrace import _core
from headrace._errors import NotFoundError
from headrace._load import LoadOptions, Source, core_options
from headrace._match import Match
from headrace._meeting import meet
from headrace._open import StorageOptions, Url
from headrace._selection import KeyFilter, Keys, Rename, listing, renamed
from headrace.torch._group import ranks_of
from headrace.torch._read_ahead import DEFAULT_READ_AHEAD, Batch, Wanted, batches_of, load_ahead
from headrace.torch._targets import describe

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclasses.dataclass
class _Plan:
    batches: list[Batch]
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
    waiting take at most `read_ahead` bytes, or twice the largest tensor if that is more. A
    safetensors file is compared with its store's checksum by the end of the loop at the latest.

    With `group`, the call is collective, every rank must take the same tensors to the end, and
    each byte leaves the store once for each host. Iterating makes no call on the group, so the
    loop may. Safetensors files are then not compared with checksums.

    The other arguments are as for `load`.
    """
    source = Source(url, storage_options, variant)

    def make_plan(checkpoint: _core.Checkpoint) -> _Plan:
        core_options(options, verify)
        names, chosen, place = renamed(checkpoint, rename), KeyFilter(keys), torch.device(device)
        parts = []
        for name, stored_name in names.items():
            if stored_name in checkpoint.tensors and chosen(name):
                stored = describe(checkpoint, stored_name)
                kind = dtype if dtype and stored.dtype.is_floating_point else stored.dtype
                whole = Wanted(name, stored, (0,) * len(stored.shape), stored.shape, kind, place)
                parts.append(Batch([whole], math.prod(stored.shape) * kind.itemsize))
        if missing := chosen.unused():
            raise NotFoundError(f"{checkpoint.url}: has no tensor {listing(missing, names)}")
        terms = repr([read_ahead, *((wanted[0].stored.name, size) for wanted, size in parts)])
        match = Match.of([], [], names)
        return _Plan(batches_of(parts, read_ahead), match, str(zlib.crc32(terms.encode())))

    meeting, plan = meet(ranks_of(group), ranks_per_host, source, make_plan)
    tuning = core_options(options, verify)
    return load_ahead(source.open(), plan.batches, read_ahead, meeting, tuning)
