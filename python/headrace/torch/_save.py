"""Saving one torch.save or safetensors file."""

import io
import os
import pickle
from collections.abc import Mapping
from typing import Any, TypeGuard

import torch
from torch.distributed.tensor import DTensor

from headrace import _core
from headrace._errors import UsageError
from headrace._fsspec import changing
from headrace._open import StorageOptions, Url, text_options
from headrace._progress import shown
from headrace.torch._internals import ShardedTensor, storage_identity, untyped_storage
from headrace.torch._shards import is_checkpointable, shards_of, whole_shape
from headrace.torch._sources import DEFAULT_MEMORY_BUDGET, is_dense, sources_of


def _is_distributed(obj: object) -> TypeGuard[torch.Tensor]:
    return isinstance(obj, torch.Tensor) and (
        isinstance(obj, DTensor | ShardedTensor) or is_checkpointable(obj)
    )


def _whole(tensor: torch.Tensor, url: str, name: str = "a tensor") -> torch.Tensor:
    """A distributed tensor as a plain one. Gathering would hang unless every rank called `save`."""
    shape = torch.Size(whole_shape(tensor))
    is_unreduced = isinstance(tensor, DTensor) and any(p.is_partial() for p in tensor.placements)
    shards = [] if is_unreduced else shards_of(name, tensor)
    if sum(shard.numel() for _, shard in shards) != shape.numel():
        raise UsageError(
            f"{url}: this rank holds only a part of {name} of shape {list(shape)}, and `save` "
            "writes one file from one process. Call dcp.save with a Writer on every rank, or "
            "gather first, as get_model_state_dict does with full_state_dict=True"
        )
    if len(shards) == 1:
        return shards[0][1].detach()
    whole = torch.empty(shape, dtype=tensor.dtype, device="cpu")
    for origin, shard in shards:
        box = tuple(slice(o, o + n) for o, n in zip(origin, shard.shape, strict=True))
        whole[box] = shard.detach()
    return whole


class _StoragePickler(pickle.Pickler):
    """Pickles as torch.save does, and collects the storages instead of copying them."""

    def __init__(self, stream: io.BytesIO, url: str) -> None:
        super().__init__(stream, protocol=2)
        self._url = url
        self.storages: dict[str, torch.Tensor] = {}
        self._keys: dict[tuple[int, type], str] = {}

    def reducer_override(self, obj: Any) -> Any:
        return _whole(obj, self._url).__reduce_ex__(2) if _is_distributed(obj) else NotImplemented

    def persistent_id(self, obj: Any) -> object:
        if isinstance(obj, torch.storage.TypedStorage):
            storage, kind, count = untyped_storage(obj)
        elif isinstance(obj, torch.UntypedStorage):
            storage, count, kind = obj, obj.nbytes(), torch.UntypedStorage
        else:
            return None
        key = self._keys.setdefault((storage_identity(storage), kind), str(len(self._keys)))
        if key not in self.storages:
            empty = torch.empty(0, dtype=torch.uint8, device=storage.device)
            self.storages[key] = empty.set_(storage)
        return ("storage", kind, key, torch.serialization.location_tag(storage), count)


def _check_flat(url: str, obj: object) -> Mapping[str, torch.Tensor]:
    remedy = "safetensors holds only dense tensors by name, so use format='pt'"
    if not isinstance(obj, Mapping):
        raise UsageError(f"{url}: got a {type(obj).__name__}; {remedy}")
    tensors = {
        name: _whole(value, url, repr(name)) if _is_distributed(value) else value
        for name, value in obj.items()
    }
    for name, value in tensors.items():
        if isinstance(value, torch.Tensor) and value.is_meta:
            raise UsageError(f"{url}: {name!r} is on the meta device, so it has no values to save")
        if not isinstance(name, str) or not is_dense(value):
            raise UsageError(f"{url}: got {name!r}: {type(value).__name__}; {remedy}")
    return tensors


def save(
    obj: object,
    url: Url,
    *,
    format: str | None = None,
    overwrite: bool = False,
    metadata: Mapping[str, str] | None = None,
    storage_options: StorageOptions | None = None,
    memory_budget: int = DEFAULT_MEMORY_BUDGET,
    sync: bool = True,
    verify: bool = True,
    progress: bool | None = None,
) -> None:
    """Saves `obj` as one file, straight from its tensors. The file is complete or invisible.

    `format` is "pt", which takes whatever torch.save does, or "safetensors", which takes a flat
    dict of tensors and optional `metadata`. By default the end of `url` decides. A distributed
    tensor is saved as a plain one, and only if this rank holds all of it. The other arguments
    are as for `Writer`.
    """
    url = os.fspath(url)
    by_name = "safetensors" if url.lower().endswith(".safetensors") else "pt"
    format = by_name if format is None else format.strip().lower()
    destination = _core.Destination(
        url, text_options(storage_options), overwrite, sync, verify, shown(progress)
    )
    if format == "safetensors":
        metadata = dict(metadata or {})
        if not all(isinstance(text, str) for pair in metadata.items() for text in pair):
            raise UsageError(f"{url}: metadata must map strings to strings")
        with changing(url), sources_of(_check_flat(url, obj), memory_budget) as sources:
            destination.save_safetensors(sources, metadata)
    elif format != "pt":
        raise UsageError(
            f"{url}: format is 'pt' or 'safetensors', not {format!r}; for DCP, give a Writer to "
            "dcp.save"
        )
    elif metadata:
        raise UsageError(f"{url}: only safetensors has metadata; put it in the object instead")
    else:
        stream = io.BytesIO()
        pickler = _StoragePickler(stream, url)
        pickler.dump(obj)
        with changing(url), sources_of(pickler.storages, memory_budget) as sources:
            destination.save_pickle(stream.getvalue(), sources)
