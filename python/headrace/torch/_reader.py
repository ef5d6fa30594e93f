"""A storage reader for torch.distributed.checkpoint."""

import dataclasses
import io
import math
import os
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
from headrace._load import LoadOptions, LoadStats, Source, add_counts, core_options
from headrace._meeting import (
    Agreement,
    Meeting,
    RankInfo,
    agree,
    expect_same_samples,
    rank_info,
    resolve_once,
)
from headrace._open import StorageOptions, Url, text_options
from headrace.torch._group import ranks_of, timeout_of
from headrace.torch._staging import copy_tile, part_of
from headrace.torch._targets import Stored, Targets, describe
from headrace.torch._values import value_archives

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _LocalPlanData(NamedTuple):
    """What a rank that shares tells the coordinator."""

    info: RankInfo
    place_in_group: tuple[int, int] | None  # Rank and size.


class _GlobalPlanData(NamedTuple):
    """What the coordinator answers."""

    agreement: Agreement
    position: int  # Among the ranks that share.
    name: str
    samples: dict[str, int]  # The coordinator's, if hosts hold copies.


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
    meta = torch.empty(stored.shape, dtype=stored.dtype, device="meta")
    properties = TensorProperties.create_from_tensor(meta)
    return TensorStorageMetadata(properties, meta.shape, chunks)


def _fills_in_place(planner: LoadPlanner) -> bool:
    """Whether all tensors may be resolved first, and need no commit.

    One that commits gets an item at a time even if it allows batches, since the one batch here
    would hold all of its temporaries at once.
    """

    def inherits(method: str) -> bool:
        function = getattr(getattr(planner, method), "__func__", None)
        return function is getattr(DefaultLoadPlanner, method)

    # The default is the rule by which torch sets the attribute, in the releases that have it.
    batches = getattr(planner, "supports_batched_resolve", inherits("resolve_tensor"))
    return batches and inherits("commit_tensor")


def _resolve(planner: LoadPlanner, item: ReadItem) -> torch.Tensor:
    tensor = planner.resolve_tensor(item).detach()
    if tensor.shape != tuple(item.lengths):
        raise UsageError(
            f"the planner reads {list(item.lengths)} of '{item.storage_index.fqn}' into a tensor "
            f"of shape {list(tensor.shape)}"
        )
    return tensor


class _CommittedItem:
    """Gathers an item for a planner with its own `resolve_tensor` or `commit_tensor`.

    Such a planner may hand out a temporary, or the same one every time, so it gets each item whole
    and commits it before it resolves the next.
    """

    def __init__(
        self, planner: LoadPlanner, item: ReadItem, origin: Sequence[int], device: torch.device
    ) -> None:
        self._planner, self._item, self._origin = planner, item, origin
        self._gpu = device if device.type == "cuda" else -1
        # The planner's hooks run on a thread of the load, in the modes of the caller's.
        self._inference, self._grad = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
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
        with (
            torch.cuda.device(self._gpu),
            torch.inference_mode(self._inference),
            torch.set_grad_enabled(self._grad),
        ):
            tensor = _resolve(self._planner, self._item)
            copy_tile(tile, tensor)
            if tensor.is_cuda:
                torch.cuda.current_stream(tensor.device).synchronize()
            self._planner.commit_tensor(self._item, tensor)


def _add_item(targets: Targets, stored: Stored, planner: LoadPlanner, item: ReadItem) -> None:
    chunk = item.storage_index.offset or (0,) * len(stored.shape)
    origin = [a + b for a, b in zip(chunk, item.storage_offsets, strict=True)]
    if _fills_in_place(planner):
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
    `variant` and `verify` are as for `load_into`. `stats` describes this rank's last load.
    """

    def __init__(
        self,
        url: Url,
        *,
        share: bool = True,
        group: dist.ProcessGroup | None = None,
        ranks_per_host: int | None = None,
        trusted: bool = False,
        variant: str | None = None,
        verify: bool = True,
        storage_options: StorageOptions | None = None,
        **options: "Unpack[LoadOptions]",
    ) -> None:
        core_options(options, verify)
        ranks_of(group)
        self.stats = LoadStats()
        self._url = os.fspath(url)
        self._share = share
        self._group = group if share else None
        self._ranks_per_host = ranks_per_host
        self._trusted = trusted
        self._variant = variant
        self._verify = verify
        self._storage_options = text_options(storage_options)
        self._options = options
        self._source: Source | None = None
        self._failure: Exception | None = None

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Url) -> bool:
        return True

    def reset(self, checkpoint_id: Url | None = None) -> None:
        if checkpoint_id:
            self._url = os.fspath(checkpoint_id)
        self._source = self._failure = None

    def _opened(self) -> Source:
        if self._source is None:
            source = Source(self._url, self._storage_options, self._variant)
            ranks = ranks_of(self._group)
            # Only for the Hub, so that elsewhere one rank alone may call `read_metadata`.
            source.open(resolve_once(ranks, source) if ranks and source.on_hub else None)
            self._source = source
        return self._source

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        # dcp.load swallows a failure here and asks again, for this rank's own metadata. An empty
        # answer takes it on to `set_up_storage_reader`, from where an error reaches the caller.
        if self._failure is not None and "rank" in kwargs:
            return Metadata({}, planner_data={})
        self.reset()
        try:
            checkpoint = self._opened().open()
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
        data = None
        if self._share:
            place = None if self._group is None else (self._group.rank(), self._group.size())
            data = _LocalPlanData(rank_info(self._opened().open(), self._ranks_per_host), place)
        return dataclasses.replace(plan, storage_data=data)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        """The ranks meet in the collectives of `dcp.load`, whose group a reader is not told."""
        places = [plan.storage_data and plan.storage_data.place_in_group for plan in plans]
        if any(places) and places != [(rank, len(plans)) for rank in range(len(plans))]:
            raise UsageError("give the Reader of every rank the group that dcp.load uses, or none")
        sharing = [rank for rank, plan in enumerate(plans) if plan.storage_data]
        if not sharing:
            return plans
        names = [f"rank {rank}" for rank in sharing]
        agreement = agree(names, [plans[rank].storage_data.info for rank in sharing])
        samples = {"the coordinator": self._hash_samples()} if agreement.needs_samples else {}
        answered = list(plans)
        for position, rank in enumerate(sharing):
            data = _GlobalPlanData(agreement, position, names[position], samples)
            answered[rank] = dataclasses.replace(plans[rank], storage_data=data)
        return answered

    def _hash_samples(self) -> int:
        source = self._opened()
        return _core.hash_samples(source.open(), source.counters) if self._share else 0

    def _compare_samples(self, data: _GlobalPlanData) -> None:
        if data.samples and data.agreement.leads_host(data.position):
            samples = data.samples | {data.name: self._hash_samples()}
            expect_same_samples(self._opened().open().url, samples)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        data = plan.storage_data if isinstance(plan.storage_data, _GlobalPlanData) else None
        group, meeting = self._group or dist.group.WORLD, Meeting()
        if data and group and len(data.agreement.hosts) > 1:
            ranks = ranks_of(self._group)
            meeting = Meeting(data.agreement, data.position, timeout_of(group), ranks)
        load_group = meeting.load_group()
        with meeting.loading():
            with load_group.preparing():
                if data:
                    self._compare_samples(data)
                targets = self._prepare(plan.items, planner)
            self.stats = targets.load(load_group, core_options(self._options, self._verify))
        add_counts(self.stats, self._opened().counters)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _prepare(self, items: list[ReadItem], planner: LoadPlanner) -> Targets:
        """Loads the plain values, and finds the memory for the tensors."""
        checkpoint, counters = self._opened().open(), self._opened().counters
        values = [item for item in items if item.type == LoadItemType.BYTE_IO]
        names = {item.storage_index.fqn for item in values}
        archives = value_archives(checkpoint, names, counters, self._trusted)
        for item in values:
            planner.load_bytes(item, io.BytesIO(archives[item.storage_index.fqn]))
        targets = Targets(checkpoint)
        for item in items:
            if item.type != LoadItemType.BYTE_IO:
                _add_item(targets, describe(checkpoint, item.storage_index.fqn), planner, item)
        return targets
