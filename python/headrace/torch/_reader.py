"""A storage reader for torch.distributed.checkpoint."""

import dataclasses
import io
import math
import os
import secrets
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import DefaultLoadPlanner, LoadPlan, LoadPlanner, StorageReader
from torch.distributed.checkpoint.metadata import (
    STORAGE_TYPES,
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, ReadItem
from torch.futures import Future

from headrace import _core
from headrace._errors import UsageError
from headrace._load import (
    Company,
    HostGroup,
    LoadOptions,
    LoadStats,
    add_counts,
    core_options,
    host_groups,
    host_identity,
    number_hosts,
)
from headrace._open import StorageOptions, Url, open_counted, text_options
from headrace.torch._group import check_group, cluster_of
from headrace.torch._staging import copy_tile, part_of
from headrace.torch._targets import Stored, Targets, describe
from headrace.torch._values import value_archives

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Card(NamedTuple):
    """What a rank tells the coordinator."""

    host: str | None  # None if it shares nothing.
    place_in_group: tuple[int, int] | None  # Rank and size.


class _Assignment(NamedTuple):
    """What the coordinator answers."""

    host_group: HostGroup
    hosts: list[int]


def _metadata_of(checkpoint: _core.Checkpoint, name: str) -> STORAGE_TYPES:
    if name not in checkpoint.tensors:
        return BytesStorageMetadata()
    stored = describe(checkpoint, name)
    # Some planners expect a chunk of an empty tensor too.
    boxes = checkpoint.tensors[name].chunks or [((0,) * len(stored.shape), stored.shape)]
    chunks = [
        ChunkStorageMetadata(torch.Size(stored.packed(origin)), torch.Size(stored.packed(shape)))
        for origin, shape in boxes
    ]
    return TensorStorageMetadata(TensorProperties(stored.dtype), torch.Size(stored.shape), chunks)


def _resolve(planner: LoadPlanner, item: ReadItem) -> torch.Tensor:
    tensor = planner.resolve_tensor(item).detach()
    if tensor.shape != tuple(item.lengths):
        raise UsageError(
            f"the planner reads {list(item.lengths)} of '{item.storage_index.fqn}' into a tensor "
            f"of shape {list(tensor.shape)}"
        )
    return tensor


class _CommittedItem:
    """Gathers an item for a planner with its own `commit_tensor`.

    Such a planner may hand out a temporary, or the same one every time, so it gets each item whole
    and commits it before it resolves the next.
    """

    def __init__(
        self, planner: LoadPlanner, item: ReadItem, origin: Sequence[int], device: torch.device
    ) -> None:
        self._planner, self._item, self._origin = planner, item, origin
        self._gpu = device if device.type == "cuda" else -1
        self._missing = math.prod(item.lengths)
        self._whole: torch.Tensor | None = None

    def write(self, tile: torch.Tensor, at: Sequence[int]) -> None:
        self._missing -= tile.numel()
        if tile.shape != tuple(self._item.lengths):
            if self._whole is None:
                self._whole = tile.new_empty(self._item.lengths)
            offsets = (a - b for a, b in zip(at, self._origin, strict=True))
            copy_tile(tile, part_of(self._whole, offsets, tile.shape))
            if self._missing:
                return
            tile, self._whole = self._whole, None
        with torch.cuda.device(self._gpu):
            tensor = _resolve(self._planner, self._item)
            copy_tile(tile, tensor)
            if tensor.is_cuda:
                torch.cuda.current_stream(tensor.device).synchronize()
            self._planner.commit_tensor(self._item, tensor)


def _add_item(targets: Targets, stored: Stored, planner: LoadPlanner, item: ReadItem) -> None:
    chunk = item.storage_index.offset or (0,) * len(stored.shape)
    origin = [a + b for a, b in zip(chunk, item.storage_offsets, strict=True)]
    if type(planner).commit_tensor is DefaultLoadPlanner.commit_tensor:
        targets.add(stored, origin, _resolve(planner, item))
    elif math.prod(item.lengths) == 0:
        planner.commit_tensor(item, _resolve(planner, item))
    else:
        device = torch.device("cpu")
        if torch.cuda.is_initialized():
            device = torch.device("cuda", torch.cuda.current_device())
        committed = _CommittedItem(planner, item, origin, device)
        targets.add_staged(stored, origin, item.lengths, committed.write, device)


class Reader(StorageReader):
    """Reads a DCP, safetensors or torch.save checkpoint for `dcp.load`.

    If they `share`, the ranks of a host read each byte once among them; given `group`, which is the
    one that `dcp.load` uses, so do all hosts. `ranks_per_host` lets one machine stand in for
    several. A plain value whose class could run code is refused unless the checkpoint is `trusted`.
    `stats` describes this rank's last load.
    """

    def __init__(
        self,
        url: Url,
        *,
        share: bool = True,
        group: dist.ProcessGroup | None = None,
        ranks_per_host: int | None = None,
        trusted: bool = False,
        storage_options: StorageOptions | None = None,
        **options: "Unpack[LoadOptions]",
    ) -> None:
        core_options(options)
        check_group(group)
        self.stats = LoadStats()
        self._url = os.fspath(url)
        self._share = share
        self._group = group if share else None
        self._ranks_per_host = ranks_per_host
        self._trusted = trusted
        self._storage_options = text_options(storage_options)
        self._options = options
        self._checkpoint: _core.Checkpoint | None = None
        self._counters = _core.IoCounters()
        self._failure: Exception | None = None

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Url) -> bool:
        return True

    def reset(self, checkpoint_id: Url | None = None) -> None:
        if checkpoint_id:
            self._url = os.fspath(checkpoint_id)
        self._checkpoint = self._failure = None
        self._counters = _core.IoCounters()

    def _open(self) -> _core.Checkpoint:
        url = self._checkpoint or self._url
        self._checkpoint = open_counted(url, self._storage_options, self._counters)
        return self._checkpoint

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        # dcp.load swallows a failure here and asks again, for this rank's own metadata. An empty
        # answer takes it on to `set_up_storage_reader`, from where an error reaches the caller.
        if self._failure is not None and "rank" in kwargs:
            return Metadata({}, planner_data={})
        self.reset()
        try:
            checkpoint = self._open()
            return Metadata(
                {name: _metadata_of(checkpoint, name) for name in checkpoint.paths},
                planner_data=dict(checkpoint.paths),
                storage_meta=StorageMeta(checkpoint_id=checkpoint.url, load_id=str(uuid.uuid4())),
            )
        except Exception as error:
            self._failure = error
            raise

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        if self._failure is not None:
            raise self._failure

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        place = None if self._group is None else (self._group.rank(), self._group.size())
        card = _Card(host_identity() if self._share else None, place)
        return dataclasses.replace(plan, storage_data=card)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        cards: list[_Card] = [plan.storage_data for plan in plans]
        places = [card.place_in_group for card in cards]
        if any(places) and places != [(rank, len(plans)) for rank in range(len(plans))]:
            raise UsageError("give the Reader of every rank the group that dcp.load uses, or none")
        identities = [card.host or str(rank) for rank, card in enumerate(cards)]
        hosts = number_hosts(identities, self._ranks_per_host)
        return [
            dataclasses.replace(plan, storage_data=_Assignment(host_group, hosts))
            for plan, host_group in zip(
                plans, host_groups(hosts, secrets.token_hex(16)), strict=True
            )
        ]

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        company = Company()
        if isinstance(plan.storage_data, _Assignment):
            host_group, hosts = plan.storage_data
            company = Company(host_group, cluster_of(self._group, hosts))
        with company.preparing():
            targets = self._prepare(plan.items, planner)
        self.stats = targets.load(company, core_options(self._options))
        add_counts(self.stats, self._counters)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _prepare(self, items: list[ReadItem], planner: LoadPlanner) -> Targets:
        """Loads the plain values, and finds the memory for the tensors."""
        checkpoint = self._open()
        values = [item for item in items if item.type == LoadItemType.BYTE_IO]
        names = {item.storage_index.fqn for item in values}
        archives = value_archives(checkpoint, names, self._counters, self._trusted)
        for item in values:
            planner.load_bytes(item, io.BytesIO(archives[item.storage_index.fqn]))
        targets = Targets(checkpoint)
        for item in items:
            if item.type != LoadItemType.BYTE_IO:
                _add_item(targets, describe(checkpoint, item.storage_index.fqn), planner, item)
        return targets
