"""A storage writer for torch.distributed.checkpoint."""

import dataclasses
import io
import os
import pickle
import uuid
import warnings
from typing import Any

import torch
from torch.distributed.checkpoint import Metadata, SavePlan, SavePlanner, StorageWriter
from torch.distributed.checkpoint.filesystem import CURRENT_DCP_VERSION
from torch.distributed.checkpoint.metadata import StorageMeta
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from headrace import _core
from headrace._errors import UsageError
from headrace._open import StorageOptions, Url, text_options
from headrace.torch._internals import StorageInfo
from headrace.torch._sources import DEFAULT_MEMORY_BUDGET, is_dense, sources_of


def _archive_of(data: torch.Tensor | io.BytesIO) -> bytes:
    if isinstance(data, io.BytesIO):
        return data.getvalue()
    stream = io.BytesIO()
    torch.save(data.cpu(), stream)
    return stream.getvalue()


class Writer(StorageWriter):
    """Saves a DCP checkpoint for `dcp.save` and `dcp.async_save`, straight from the tensors.

    The save is complete or invisible. With `overwrite`, a checkpoint that is already at `url` stays
    loadable until the new one is whole. `memory_budget` bounds the bytes that a rank takes for
    tensors that are on a device or not contiguous. `sync` makes local files reach the disk.
    """

    def __init__(
        self,
        url: Url,
        *,
        overwrite: bool = False,
        storage_options: StorageOptions | None = None,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        sync: bool = True,
    ) -> None:
        # Plain data only, since async_save may pickle the writer for another process.
        self._url = os.fspath(url)
        self._overwrite = overwrite
        self._storage_options = text_options(storage_options)
        self._memory_budget = memory_budget
        self._sync = sync
        self._is_coordinator = True
        self._rank = 0

    def _destination(self) -> _core.Destination:
        return _core.Destination(self._url, self._storage_options, self._overwrite, self._sync)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Url) -> bool:
        return True

    def reset(self, checkpoint_id: Url | None = None) -> None:
        if checkpoint_id:
            self._url = os.fspath(checkpoint_id)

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

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        if self._is_coordinator:
            self._destination().check_dcp()
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        # File names are not planned: a planner that caches plans would use them a second time.
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        archives, archive_indexes = [], []
        tensors, tensor_indexes = {}, []
        for item in plan.items:
            data = planner.resolve_data(item)
            if is_dense(data):
                tensors[f"{item.index.fqn}{list(item.index.offset or [])}"] = data
                tensor_indexes.append(item.index)
            else:
                archives.append(_archive_of(data))
                archive_indexes.append(item.index)
        with sources_of(tensors, self._memory_budget) as sources:
            name, archive_places, tensor_places = self._destination().write_dcp(
                self._rank, archives, sources
            )
        places = zip(archive_indexes + tensor_indexes, archive_places + tensor_places, strict=True)
        results: Future[list[WriteResult]] = Future()
        results.set_result(
            [
                WriteResult(index, length, StorageInfo(name, offset, length))
                for index, (offset, length) in places
            ]
        )
        return results

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        places = {result.index: result.storage_data for part in results for result in part}
        complete = dataclasses.replace(
            metadata,
            storage_data=places,
            storage_meta=self.storage_meta(),
            version=CURRENT_DCP_VERSION,
        )
        files = sorted({place.relative_path for place in places.values()})
        if remaining := self._destination().publish_dcp(pickle.dumps(complete), files):
            warnings.warn(
                f"the save is complete, but {len(remaining)} files of the checkpoint that it "
                f"replaced could not be removed, such as {remaining[0]}",
                stacklevel=2,
            )
