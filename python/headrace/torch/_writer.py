"""A storage writer for torch.distributed.checkpoint."""

import contextlib
import copy
import dataclasses
import io
import os
import pickle
import time
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.checkpoint import (
    DefaultSavePlanner,
    Metadata,
    SavePlan,
    SavePlanner,
    StorageWriter,
    filesystem,
)
from torch.distributed.checkpoint.metadata import StorageMeta, TensorStorageMetadata
from torch.distributed.checkpoint.planner import WriteItem, WriteItemType
from torch.distributed.checkpoint.staging import BlockingAsyncStager
from torch.distributed.checkpoint.storage import WriteResult
from torch.distributed.tensor import DTensor
from torch.futures import Future

from headrace import _core
from headrace._errors import UsageError
from headrace._fsspec import changing, forget_listings
from headrace._open import StorageOptions, Url, text_options
from headrace._progress import shown
from headrace.torch._internals import StorageInfo
from headrace.torch._snapshot import snapshot
from headrace.torch._sources import DEFAULT_MEMORY_BUDGET, is_dense, resolved, sources_of


@dataclasses.dataclass
class SaveStats:
    """What one rank did for a save. Requests are counted as a server would, retries included."""

    bytes_written: int = 0
    num_requests: int = 0
    retries: int = 0
    seconds: float = 0.0  # Spent writing, and not on planning or waiting for other ranks.


@dataclasses.dataclass(frozen=True)
class _CastResult(WriteResult):
    """For a tensor that the planner gave in another dtype than it planned."""

    dtype: torch.dtype


def _gives_the_state_itself(planner: SavePlanner, item: WriteItem) -> bool:
    """Whether the item's memory outlasts the next `resolve_data`, and costs nothing to hold."""
    if not isinstance(planner, DefaultSavePlanner) or any(
        getattr(getattr(planner, name), "__func__", None) is not getattr(DefaultSavePlanner, name)
        for name in ("resolve_data", "lookup_object", "transform_object")
    ):
        return False
    value = planner.state_dict[item.index.fqn]
    return isinstance(value, DTensor) or not hasattr(value, "__get_tensor_shard__")


def _resolve(planner: SavePlanner, item: WriteItem) -> torch.Tensor | bytes:
    """A dense tensor, or anything else as torch.save writes it."""
    data = planner.resolve_data(item)
    is_value = item.type == WriteItemType.BYTE_IO
    if not isinstance(data, io.BytesIO if is_value else torch.Tensor):
        raise UsageError(
            f"the planner gave a {type(data).__name__} for '{item.index.fqn}', which it planned "
            f"as {'bytes' if is_value else 'a tensor'}"
        )
    if isinstance(data, io.BytesIO):
        return data.getvalue()
    planned = item.tensor_data.chunk.sizes if item.tensor_data else data.shape
    if data.shape != planned and (data.numel() or planned.numel()):
        raise UsageError(
            f"the planner gave {list(data.shape)} for '{item.index.fqn}', which it planned as "
            f"{list(planned)}"
        )
    tensor = data.detach()
    if is_dense(tensor):
        return tensor
    stream = io.BytesIO()
    torch.save(data.detach().cpu(), stream)
    return stream.getvalue()


class _DataFiles:
    """Gathers one rank's items, and writes a file whenever their copies fill half of the budget."""

    def __init__(self, destination: _core.Destination, rank: int, memory_budget: int) -> None:
        self._destination = destination
        self._rank = rank
        self._memory_budget = memory_budget
        self._archives: list[tuple[WriteItem, bytes]] = []
        self._tensors: list[tuple[WriteItem, torch.Tensor]] = []
        self._copied_bytes = 0
        self.results: list[WriteResult] = []

    def add(self, item: WriteItem, data: torch.Tensor | bytes, *, lasts: bool) -> None:
        """Unless `data` lasts, it is copied or written before this returns."""
        size = 0 if lasts else len(data) if isinstance(data, bytes) else data.nbytes
        is_full = size > 0 and self._copied_bytes + size > self._memory_budget // 2
        if isinstance(data, bytes):
            self._archives.append((item, data))
        elif lasts or is_full:
            self._tensors.append((item, data))
        else:
            held = torch.empty(data.shape, dtype=data.dtype, device="cpu")
            self._tensors.append((item, held.copy_(resolved(data))))
        if is_full:
            self.write()
        else:
            self._copied_bytes += size

    def write(self) -> None:
        tensors = {
            f"{item.index.fqn}{list(item.index.offset or [])}": tensor
            for item, tensor in self._tensors
        }
        with sources_of(tensors, self._memory_budget - self._copied_bytes) as sources:
            name, archive_places, tensor_places = self._destination.write_dcp(
                self._rank, [archive for _, archive in self._archives], sources
            )
        for (item, _), (offset, length) in zip(self._archives, archive_places, strict=True):
            self.results.append(WriteResult(item.index, length, StorageInfo(name, offset, length)))
        for (item, tensor), (offset, length) in zip(self._tensors, tensor_places, strict=True):
            fields = item.index, length, StorageInfo(name, offset, length)
            is_cast = item.tensor_data and item.tensor_data.properties.dtype != tensor.dtype
            self.results.append(
                _CastResult(*fields, tensor.dtype) if is_cast else WriteResult(*fields)
            )
        self._archives, self._tensors, self._copied_bytes = [], [], 0


def _with_stored_dtypes(metadata: Metadata, results: list[list[WriteResult]]) -> Metadata:
    """A copy that gives each tensor the dtype that it was written in."""
    dtypes: dict[str, set[torch.dtype | None]] = {}
    for part in results:
        for result in part:
            cast = result.dtype if isinstance(result, _CastResult) else None
            dtypes.setdefault(result.index.fqn, set()).add(cast)
    # Planners add attributes of their own, and may use the object for the next save too.
    metadata = copy.copy(metadata)
    entries = metadata.state_dict_metadata = dict(metadata.state_dict_metadata)
    for name, (dtype, *others) in dtypes.items():
        if others:
            raise UsageError(f"the planner gave the shards of '{name}' in different dtypes")
        if dtype is not None and isinstance(entry := entries[name], TensorStorageMetadata):
            properties = dataclasses.replace(entry.properties, dtype=dtype)
            entries[name] = dataclasses.replace(entry, properties=properties)
    return metadata


class Writer(StorageWriter, BlockingAsyncStager):
    """Saves a DCP checkpoint for `dcp.save` and `dcp.async_save`, straight from the tensors.

    The save is complete or invisible. With `overwrite`, a checkpoint that is already at `url` stays
    loadable until the new one is whole. `memory_budget` bounds the bytes that a rank takes for
    tensors that are on a device, not contiguous, or made by a custom planner. `sync` makes local
    files reach the disk. With `verify`, uploads carry checksums that the store checks. `progress`
    shows the coordinator's part; by default, only on a terminal. `stats` describes this rank's
    last save, unless that ran in another process.
    """

    def __init__(
        self,
        url: Url,
        *,
        overwrite: bool = False,
        storage_options: StorageOptions | None = None,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        sync: bool = True,
        verify: bool = True,
        progress: bool | None = None,
    ) -> None:
        BlockingAsyncStager.__init__(self)
        # Plain data only, since async_save may pickle the writer for another process.
        self._url = os.fspath(url)
        self._overwrite = overwrite
        self._storage_options = text_options(storage_options)
        self._memory_budget = memory_budget
        self._sync = sync
        self._verify = verify
        self._progress = progress
        self._is_coordinator = True
        self._rank = 0
        self._save_id = ""  # Set by `Checkpoints`.
        self.stats = SaveStats()

    @contextlib.contextmanager
    def _destination(self) -> Iterator[_core.Destination]:
        progress = shown(self._progress) if self._is_coordinator else False
        options = self._overwrite, self._sync, self._verify, progress, self._save_id
        destination = _core.Destination(self._url, self._storage_options, *options)
        start = time.monotonic()
        try:
            yield destination
        finally:
            self.stats.bytes_written += destination.counters.bytes_written
            self.stats.num_requests += destination.counters.requests
            self.stats.retries += destination.counters.retries
            self.stats.seconds += time.monotonic() - start

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Url) -> bool:
        return True

    def reset(self, checkpoint_id: Url | None = None) -> None:
        if checkpoint_id:
            self._url = os.fspath(checkpoint_id)

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        # A bar in the background would write over the training loop's own output.
        self._progress = bool(self._progress)
        # The rest of the save may run in another process.
        forget_listings(self._url)
        # torch's own stagers fail on a ShardedTensor or take a CheckpointableTensor for a whole.
        return snapshot(state_dict)

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self._url, save_id=str(uuid.uuid4()))

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise UsageError(
                f"{self._url}: use_collectives=False gives each rank metadata of its own, so no "
                "single step could complete the save; leave it at True"
            )
        self._is_coordinator = is_coordinator
        self._rank = kwargs.get("rank") or 0
        self.stats = SaveStats()

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        if self._is_coordinator:
            with self._destination() as destination:
                destination.check_dcp()
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        # File names are not planned: a planner that caches plans would use them a second time.
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        with changing(self._url), self._destination() as destination:
            files = _DataFiles(destination, self._rank, self._memory_budget)
            # Each item is resolved once, in order and on this thread, as planners expect.
            for item in plan.items:
                lasts = _gives_the_state_itself(planner, item)
                files.add(item, _resolve(planner, item), lasts=lasts)
            files.write()
        results: Future[list[WriteResult]] = Future()
        results.set_result(files.results)
        return results

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        places = {result.index: result.storage_data for part in results for result in part}
        complete = _with_stored_dtypes(metadata, results)
        complete.storage_data = places
        complete.storage_meta = self.storage_meta()
        if version := getattr(filesystem, "CURRENT_DCP_VERSION", None):  # From torch 2.9.
            complete.version = version
        files = sorted({place.relative_path for place in places.values()})
        with changing(self._url), self._destination() as destination:
            remaining = destination.publish_dcp(pickle.dumps(complete), files)
        if remaining:
            warnings.warn(
                f"the save is complete, but {len(remaining)} files of the checkpoint that it "
                f"replaced could not be removed, such as {remaining[0]}",
                stacklevel=2,
            )
