"""Loading a checkpoint into sharded arrays."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import jax

from headrace import _core
from headrace._errors import NotFoundError, UsageError
from headrace._load import LoadOptions, LoadStats, core_options
from headrace._open import StorageOptions, Url, open_counted
from headrace._selection import Rename, listing, renamed
from headrace.jax._arrays import ArrayPlan, Layout, sharding_of
from headrace.jax._processes import Processes

if TYPE_CHECKING:
    from typing_extensions import Unpack

Plans = dict[str, ArrayPlan]

_COUNTS = ("bytes_needed", "bytes_read", "num_reads", "bytes_exchanged", "retries")


def _devices_of(shardings: Mapping[str, Layout]) -> set[jax.Device]:
    if not isinstance(shardings, Mapping):
        raise UsageError(
            f"shardings is a {type(shardings).__name__}, but must map names to shardings, as in "
            "{name: sharding for name in headrace.open(url).tensors}"
        )
    distinct = {sharding_of(name, layout) for name, layout in shardings.items()}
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


def load(
    url: Url | _core.Checkpoint,
    shardings: Mapping[str, Layout],
    *,
    rename: Rename | None = None,
    strict: bool = True,
    share: bool = True,
    ranks_per_host: int | None = None,
    wave_size: int = 4 << 30,
    storage_options: StorageOptions | None = None,
    stats: LoadStats | None = None,
    **options: "Unpack[LoadOptions]",
) -> dict[str, jax.Array]:
    """Loads the tensors that `shardings` names, from a checkpoint of any format.

    In place of a sharding, a ShapeDtypeStruct or an array also gives the shape to expect and the
    dtype to convert to. `rename` maps stored names to the caller's. Unless `strict`, names that the
    checkpoint lacks are left out. `stats` is filled in, and reported through `jax.monitoring`.

    With `share` the call is collective among the processes that have a device in the shardings,
    and each byte leaves the store once for each host. `ranks_per_host` lets one machine stand in
    for several. Arrays are read in waves of `wave_size` bytes, each while the last is copied to
    the devices.
    """
    device_counts = Counter(device.process_index for device in _devices_of(shardings))
    processes = Processes(device_counts if share else ())
    try:
        checked = core_options(options)
        if not isinstance(wave_size, int) or wave_size < 1:
            raise UsageError(f"wave_size is {wave_size!r}, but must be a positive int")
        counters = _core.IoCounters()
        checkpoint = open_counted(url, storage_options, counters)
        tensors = checkpoint.tensors
        names = {new: old for new, old in renamed(checkpoint, rename).items() if old in tensors}
        missing = [name for name in shardings if name not in names]
        if strict and missing:
            raise NotFoundError(
                f"{checkpoint.url}: has no tensor {listing(missing, names)}; pass rename= if the "
                "names differ, or strict=False to load the rest"
            )
        # In the checkpoint's order, which is the same in every process.
        plans = {
            name: ArrayPlan(checkpoint, stored_name, shardings[name])
            for name, stored_name in names.items()
            if name in shardings
        }
        waves = list(_waves(plans, max(device_counts.values(), default=0), wave_size))
    except Exception as error:
        processes.abandon(error)
        raise

    totals = Counter(
        bytes_read=counters.bytes_read, num_reads=counters.requests, retries=counters.retries
    )
    arrays: dict[str, jax.Array] = {}
    for wave, company in zip(waves, processes.meet(repr(waves), ranks_per_host), strict=False):
        with company.preparing():
            targets = [target for plan in wave.values() for target in plan.allocate()]
        counted = company.load(checkpoint, targets, checked)
        totals.update({name: getattr(counted, name) for name in _COUNTS})
        # Frees the last wave's buffers, so that the host holds two waves at most.
        jax.block_until_ready(list(arrays.values()))
        arrays |= {name: plan.build() for name, plan in wave.items()}

    for name in _COUNTS:
        jax.monitoring.record_scalar(f"/jax/headrace/read/{name}", totals[name])
    if stats is not None:
        vars(stats).update({name: totals[name] for name in _COUNTS}, missing_keys=missing)
        stats.unexpected_keys = [name for name in names if name not in shardings]
    return {name: arrays[name] for name in shardings if name in arrays}
