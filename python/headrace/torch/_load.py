"""Loading a checkpoint into new tensors, or into those of a state dict."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from headrace import _core
from headrace._errors import NotFoundError, UsageError
from headrace._load import LoadOptions, LoadStats, Source, add_counts, core_options
from headrace._match import Match
from headrace._meeting import meet
from headrace._open import StorageOptions, Url
from headrace._selection import KeyFilter, Keys, Rename, Slices, box_of, listing, renamed
from headrace.torch._allocate import allocate
from headrace.torch._group import ranks_of
from headrace.torch._shards import memory_of, shards_of, whole_shape
from headrace.torch._targets import Targets, describe
from headrace.torch._values import nest, read_values

if TYPE_CHECKING:
    from typing_extensions import Unpack

Path = tuple[Any, ...]


@dataclasses.dataclass
class _Plan:
    targets: Targets
    leaves: dict[Any, Any]  # For the caller, once the tensors are filled.
    match: Match
    missing: list[str]
    unexpected: dict[str, str]  # Stored names, by the caller's.
    terms: str = ""


def _run(
    source: Source,
    group: dist.ProcessGroup | None,
    ranks_per_host: int | None,
    options: LoadOptions,
    verify: bool,
    make_plan: Callable[[_core.Checkpoint, _core.IoCounters], _Plan],
) -> tuple[_Plan, LoadStats]:
    def checked_plan(checkpoint: _core.Checkpoint) -> _Plan:
        core_options(options, verify)
        return make_plan(checkpoint, source.counters)

    meeting, plan = meet(ranks_of(group), ranks_per_host, source, checked_plan)
    with meeting.loading():
        stats = plan.targets.load(meeting.load_group(), core_options(options, verify))
    add_counts(stats, source.counters)
    stats.missing_keys = plan.missing
    stats.unexpected_keys = [
        new for new, old in plan.unexpected.items() if old not in plan.match.taken
    ]
    return plan, stats


def _require(checkpoint: _core.Checkpoint, missing: list[str], names: dict[str, str]) -> None:
    if missing:
        raise NotFoundError(
            f"{checkpoint.url}: lacks {listing(missing, names)}; pass rename= if the names "
            "differ, or strict=False to load the rest"
        )


def _stray_slices(checkpoint: _core.Checkpoint, slices: Slices, names: dict[str, str]) -> list[str]:
    return [name for name in slices if names.get(name) not in checkpoint.tensors]


def load(
    url: Url | _core.Checkpoint,
    device: str | int | torch.device = "cpu",
    *,
    dtype: torch.dtype | None = None,
    keys: Keys | None = None,
    rename: Rename | None = None,
    slices: Slices | None = None,
    strict: bool = True,
    variant: str | None = None,
    verify: bool = True,
    flat: bool = False,
    skip_unknown: bool = False,
    group: dist.ProcessGroup | None = None,
    ranks_per_host: int | None = None,
    storage_options: StorageOptions | None = None,
    stats: LoadStats | None = None,
    **options: "Unpack[LoadOptions]",
) -> Any:
    """Loads a checkpoint of any format into new tensors, with its nesting and plain values.

    Floating-point tensors are converted to `dtype`. With `flat` or `rename` the result is one dict
    by flat name. `skip_unknown` leaves out the values whose class only their own code could
    rebuild. `stats` is filled in. The other arguments are as for `load_into`.
    """

    def make_plan(checkpoint: _core.Checkpoint, counters: _core.IoCounters) -> _Plan:
        names, chosen = renamed(checkpoint, rename), KeyFilter(keys)
        wanted = {name: stored for name, stored in names.items() if chosen(name)}
        missing = list(
            dict.fromkeys(chosen.unused() + _stray_slices(checkpoint, slices or {}, names))
        )
        if strict:
            _require(checkpoint, missing, names)
        plain = [stored for stored in wanted.values() if stored not in checkpoint.tensors]
        values = read_values(checkpoint, plain, counters, skip_unknown)
        match = Match.of(wanted.values(), missing, names)
        plan, place = _Plan(Targets(checkpoint), {}, match, missing, {}), torch.device(device)
        for name, stored_name in wanted.items():
            if stored_name in values:
                plan.leaves[name] = values[stored_name]
            elif stored_name in checkpoint.tensors:
                stored = describe(checkpoint, stored_name)
                origin, shape = box_of(name, stored.shape, slices or {})
                kind = dtype if dtype and stored.dtype.is_floating_point else stored.dtype
                plan.leaves[name] = allocate(shape, kind, place)
                if place.type != "meta":
                    plan.targets.add(stored, origin, plan.leaves[name])
        return plan

    source = Source(url, storage_options, variant)
    plan, counted = _run(source, group, ranks_per_host, options, verify, make_plan)
    if stats is not None:
        vars(stats).update(vars(counted))
    return plan.leaves if flat or rename is not None else nest(plan.targets.checkpoint, plan.leaves)


def _leaves_of(node: Any, path: Path, stored: Container[str]) -> Iterator[tuple[str, Path, Any]]:
    """Flat names, paths and items. A container that is stored as one value counts as an item."""
    name = ".".join(map(str, path))
    if isinstance(node, Mapping | list | tuple) and not (path and name in stored):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _leaves_of(child, (*path, key), stored)
    else:
        yield name, path, node


def _with_value(node: Any, path: Path, value: Any) -> Any:
    """Changes `node` in place, except that a tuple is rebuilt."""
    if not path:
        return value
    items = list(node) if isinstance(node, tuple) else node
    items[path[0]] = _with_value(node[path[0]], path[1:], value)
    return getattr(node, "_make", type(node))(items) if isinstance(node, tuple) else node


def _add_tensor(
    targets: Targets, name: str, stored_name: str, tensor: torch.Tensor, slices: Slices
) -> None:
    stored = describe(targets.checkpoint, stored_name)
    origin, shape = box_of(name, stored.shape, slices)
    if whole_shape(tensor) != shape:
        raise UsageError(
            f"{targets.checkpoint.url}: {'the slice of ' if name in slices else ''}'{stored_name}' "
            f"has shape {shape}, but the state dict's has {whole_shape(tensor)}"
        )
    for offsets, shard in shards_of(name, tensor):
        targets.add(stored, [a + b for a, b in zip(origin, offsets, strict=True)], shard)


def load_into(
    state_dict: MutableMapping[Any, Any],
    url: Url | _core.Checkpoint,
    *,
    keys: Keys | None = None,
    rename: Rename | None = None,
    slices: Slices | None = None,
    strict: bool = True,
    variant: str | None = None,
    verify: bool = True,
    group: dist.ProcessGroup | None = None,
    ranks_per_host: int | None = None,
    storage_options: StorageOptions | None = None,
    **options: "Unpack[LoadOptions]",
) -> LoadStats:
    """Fills the Tensors and DTensors of `state_dict` in place, and replaces its plain values.

    Items go by flat name: the keys that lead to them, joined with dots. `rename` maps stored names
    to the caller's, or to None; `keys` then chooses among those, and `slices` takes a box of each
    stored tensor. If `strict`, a chosen name that only one side has is an error; to match no name
    at all is always one. `variant` is as for `headrace.open`. `verify` checks the checksums of what
    this rank reads whole.

    With `group` the call is collective, and each byte leaves the store once for all its ranks. A
    stored name then needs only one rank that takes it. `ranks_per_host` lets one machine stand in
    for several.

    `rename` is a dict or a function. `keys` is names, branches above names, patterns with `*` and
    `?`, or a function that says yes or no. A value of `slices` is a slice, or a tuple of slices and
    `...`, without steps. `storage_options` holds the endpoint and credentials for `url`.

    Tuning options, of which ranks that load together must give the same:
        memory_budget: A rank's bytes beyond its tensors; 128 MiB by default, and at least 1 MiB.
        requests_in_flight: For each rank. By default it follows the link.
        read_size: The largest request, in bytes.
        over_read_limit: The most bytes read, as a multiple of those needed; 1 reads through no gap.
        progress: Whether to show a bar; by default, on a terminal. Ranks may differ in this.
    """

    def make_plan(checkpoint: _core.Checkpoint, counters: _core.IoCounters) -> _Plan:
        if not isinstance(state_dict, MutableMapping):
            raise UsageError(
                f"got a {type(state_dict).__name__} for the state dict; call "
                "load_into(model.state_dict(), url)"
            )
        names, chosen = renamed(checkpoint, rename), KeyFilter(keys)
        leaves = [leaf for leaf in _leaves_of(state_dict, (), names) if chosen(leaf[0])]
        held = {name for name, _, _ in leaves}
        unexpected = {new: old for new, old in names.items() if chosen(new) and new not in held}
        missing = chosen.unused()
        ties: dict[object, dict[str, torch.Tensor]] = defaultdict(dict)
        value_names: dict[Path, str] = {}
        for name, path, item in leaves:
            is_tensor = isinstance(item, torch.Tensor)
            if name in names and is_tensor != (names[name] in checkpoint.tensors):
                raise UsageError(
                    f"{checkpoint.url}: '{names[name]}' is a "
                    f"{'plain value' if is_tensor else 'tensor'}, but the state dict holds a "
                    f"{type(item).__name__} there"
                )
            if is_tensor:
                ties[memory_of(item)][name] = item
            elif name in names:
                value_names[path] = names[name]
            else:
                missing.append(name)

        targets = Targets(checkpoint)
        for tied in ties.values():
            # The last one wins, as in Module.load_state_dict.
            if found := [name for name in tied if name in names]:
                _add_tensor(targets, found[-1], names[found[-1]], tied[found[-1]], slices or {})
            else:
                missing += tied
        missing = list(dict.fromkeys(missing + _stray_slices(checkpoint, slices or {}, names)))
        if strict:
            _require(checkpoint, missing, names)
        taken = [names[name] for name in held if name in names]
        match = Match.of(taken, missing, names, unexpected.values() if strict else ())
        values = read_values(checkpoint, value_names.values(), counters)
        by_path = {path: values[name] for path, name in value_names.items()}
        return _Plan(targets, by_path, match, missing, unexpected)

    source = Source(url, storage_options, variant)
    plan, stats = _run(source, group, ranks_per_host, options, verify, make_plan)
    for path, value in plan.leaves.items():
        _with_value(state_dict, path, value)
    return stats
