"""Loading a checkpoint into sharded arrays."""

import contextlib
import dataclasses
import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import jax

from headrace import _core
from headrace._errors import NotFoundError, UsageError
from headrace._load import LoadOptions, LoadStats, Source, add_counts, core_options
from headrace._match import Match
from headrace._meeting import Meeting, meet
from headrace._open import StorageOptions, Url
from headrace._selection import Rename, listing, renamed
from headrace.jax._arrays import ArrayPlan, Layout, sharding_of
from headrace.jax._processes import processes_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

Plans = dict[str, ArrayPlan]

_COUNTS = ("bytes_needed", "bytes_read", "num_reads", "bytes_exchanged", "retries")


@dataclasses.dataclass
class _Plan:
    waves: list[Plans]
    match: Match
    terms: str


def _devices_of(shardings: Mapping[str, Layout]) -> set[jax.Device]:
    """Skips what is no sharding: that is refused once the other processes can be told."""
    if not isinstance(shardings, Mapping):
        raise UsageError(
            f"shardings is a {type(shardings).__name__}, but must map names to shardings, as in "
            "{name: sharding for name in headrace.open(url).tensors}"
        )
    distinct = set()
    for name, layout in shardings.items():
        with contextlib.suppress(UsageError):
            distinct.add(sharding_of(name, layout))
    return {device for sharding in distinct for device in sharding.device_set}


def _waves(plans: Plans, local_devices: int, wave_size: int) -> Iterator[Plans]:
    """Runs of arrays whose host buffers fit `wave_size`; a larger array goes alone."""
    wave: Plans = {}
    used = 0
    for name, plan in plans.items():
        size = plan.host_bytes(local_devices)
        if wave and used + size > wave_size:
            yield wave
            wave, used = {}, 0
        wave[name] = plan
        used += size
    if wave:
        yield wave


def _load_waves(
    checkpoint: _core.Checkpoint,
    waves: list[Plans],
    meeting: Meeting,
    options: _core.LoadOptions,
    totals: LoadStats,
) -> dict[str, jax.Array]:
    arrays: dict[str, jax.Array] = {}

    def build(wave: Plans) -> None:
        # Frees the buffers of the wave before, so that the host holds two waves at most.
        jax.block_until_ready(list(arrays.values()))
        arrays.update({name: plan.build() for name, plan in wave.items()})

    filled: Plans = {}
    for wave in waves:
        load_group = meeting.load_group()
        with load_group.preparing():
            build(filled)
            targets = [target for plan in wave.values() for target in plan.allocate()]
        counted = load_group.load(checkpoint, targets, options)
        for name in _COUNTS:
            setattr(totals, name, getattr(totals, name) + getattr(counted, name))
        totals.peak_bytes_in_flight = max(totals.peak_bytes_in_flight, counted.peak_bytes_in_flight)
        filled = wave
    build(filled)
    return arrays


def load(
    url: Url | _core.Checkpoint,
    shardings: Mapping[str, Layout],
    *,
    rename: Rename | None = None,
    strict: bool = True,
    variant: str | None = None,
    verify: bool = True,
    share: bool = True,
    group_timeout: float = 600,
    ranks_per_host: int | None = None,
    wave_size: int = 4 << 30,
    storage_options: StorageOptions | None = None,
    stats: LoadStats | None = None,
    **options: "Unpack[LoadOptions]",
) -> dict[str, jax.Array]:
    """Loads the tensors that `shardings` names, from a checkpoint of any format.

    In place of a sharding, a ShapeDtypeStruct or an array also gives the shape to expect and the
    dtype to convert to. `rename` maps stored names to the caller's. Unless `strict`, names that the
    checkpoint lacks are left out, as long as it has one. `variant` is as for `headrace.open`.
    `verify` checks the checksums of what this process reads whole. `stats` is filled in, and
    reported through `jax.monitoring`.

    With `share` the call is collective among the processes that have a device in the shardings,
    and each byte leaves the store once for each host. They wait `group_timeout` seconds for one
    that is late or frozen. `ranks_per_host` lets one machine stand in for several. Arrays are read
    in waves of `wave_size` bytes, each while the last is copied to the devices.
    """
    if not isinstance(group_timeout, int | float) or not 0 < group_timeout < math.inf:
        raise UsageError(f"group_timeout is {group_timeout!r}, but must be a number of seconds")
    devices = _devices_of(shardings)
    source, totals = Source(url, storage_options, variant), LoadStats()

    def make_plan(checkpoint: _core.Checkpoint) -> _Plan:
        core_options(options, verify)
        if not isinstance(wave_size, int) or wave_size < 1:
            raise UsageError(f"wave_size is {wave_size!r}, but must be a positive int")
        for name, layout in shardings.items():
            sharding_of(name, layout)
        tensors = checkpoint.tensors
        names = {new: old for new, old in renamed(checkpoint, rename).items() if old in tensors}
        totals.missing_keys = [name for name in shardings if name not in names]
        totals.unexpected_keys = [name for name in names if name not in shardings]
        if strict and totals.missing_keys:
            raise NotFoundError(
                f"{checkpoint.url}: has no tensor {listing(totals.missing_keys, names)}; pass "
                "rename= if the names differ, or strict=False to load the rest"
            )
        # In the checkpoint's order, which is the same in every process.
        wanted = {new: old for new, old in names.items() if new in shardings}
        plans = {new: ArrayPlan(checkpoint, old, shardings[new]) for new, old in wanted.items()}
        most_devices = max(Counter(each.process_index for each in devices).values(), default=0)
        waves = list(_waves(plans, most_devices, wave_size))
        match = Match.of(wanted.values(), totals.missing_keys, names)
        return _Plan(waves, match, hashlib.sha256(repr(waves).encode()).hexdigest())

    processes = processes_of(devices if share else (), group_timeout)
    meeting, plan = meet(processes, ranks_per_host, source, make_plan)
    with meeting.loading():
        arrays = _load_waves(
            source.open(), plan.waves, meeting, core_options(options, verify), totals
        )
    add_counts(totals, source.counters)

    for name in _COUNTS:
        jax.monitoring.record_scalar(f"/jax/headrace/read/{name}", getattr(totals, name))
    if stats is not None:
        vars(stats).update(vars(totals))
    return {name: arrays[name] for name in shardings if name in arrays}
