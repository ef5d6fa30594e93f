"""`save_pretrained` for a folder in any store."""

import contextlib
import copy
import os
import tempfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from headrace import _core
from headrace._errors import UsageError
from headrace._fsspec import changing
from headrace._meeting import Ranks, on_all_ranks
from headrace._open import StorageOptions, Url, text_options
from headrace._progress import ProgressBar, shown
from headrace.torch._group import ranks_of
from headrace.torch._pretrained.internals import holds_adapters, is_model, save_code
from headrace.torch._pretrained.layout import Layout
from headrace.torch._sources import DEFAULT_MEMORY_BUDGET, sources_of

Shard = tuple[str, list[str], int]  # A file, the names of its tensors, and their bytes.


def _unwrapped(model: Any) -> Any:
    """The model inside the wrappers of DDP and torch.compile."""
    inner = model
    while not is_model(inner) and len(children := list(getattr(inner, "children", list)())) == 1:
        inner = children[0]
    if holds_adapters(inner):
        raise UsageError(
            "the model has PEFT adapters; merge them first with merge_and_unload(), or save them "
            "with their own save_pretrained and copy that folder with `headrace cp`"
        )
    if not is_model(inner) or len(inner.state_dict()) != len(model.state_dict()):
        raise UsageError(
            f"got a {type(model).__name__}, but save_pretrained takes a model of transformers; a "
            "tokenizer or processor goes in extras=[...]"
        )
    if getattr(getattr(inner.config, "distributed_config", None), "pp_size", 1) > 1:
        raise UsageError("the model is one stage of a pipeline; save it with dcp.save and a Writer")
    return inner


def _small_files(model: Any, dtype: torch.dtype | None, extras: Iterable[Any]) -> dict[str, bytes]:
    """The configuration and `extras`, which only know how to save to a folder."""
    config = copy.deepcopy(model.config)
    config.dtype = dtype or model.dtype
    for part in (getattr(config, name, None) for name in config.sub_configs if dtype):
        if part is not None:
            part.dtype = dtype
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    with tempfile.TemporaryDirectory() as folder:
        save_code(model, folder, config)
        for each in [config, *([model.generation_config] if model.can_generate() else []), *extras]:
            each.save_pretrained(folder)
        files = filter(Path.is_file, Path(folder).rglob("*"))
        return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def _gather(layout: Layout, shards: Sequence[Shard], mine: list[str]) -> dict[str, torch.Tensor]:
    """The whole tensors that `mine` are made from. Collective, for the ranks of all `shards`."""
    kept, wanted = {}, set(layout.sources_of(mine))
    for name in layout.sources_of([name for _, names, _ in shards for name in names]):
        tensor, dtype = layout.state[name], layout.dtypes[name]
        if isinstance(tensor, DTensor):
            # Parameters that FSDP keeps on the CPU are gathered where the mesh is.
            whole = cast(DTensor, tensor.to(tensor.device_mesh.device_type, dtype)).full_tensor()
            if name in wanted:
                kept[name] = whole.cpu()
        elif name in wanted:
            kept[name] = tensor if tensor.dtype == dtype else tensor.to("cpu", dtype)
    return kept


def _write_shard(
    destination: _core.Destination, file: str, tensors: dict[str, torch.Tensor], memory_budget: int
) -> None:
    with sources_of(tensors, memory_budget) as sources:
        destination.write_shard(file, sources, {"format": "pt"})


def _expect_one_model(ranks: Ranks | None, layouts: list[Any]) -> None:
    if ranks and (odd := [rank for rank, each in enumerate(layouts) if each != layouts[0]]):
        raise UsageError(
            f"{ranks.name(0)} and {ranks.name(odd[0])} have different tensors or URLs; make the "
            "same call in all, and save the stages of a pipeline with dcp.save and a Writer"
        )


@torch.no_grad()
def save_pretrained(
    model: Any,
    url: Url,
    max_shard_size: int | str = "5GB",
    dtype: torch.dtype | None = None,
    *,
    extras: Iterable[Any] = (),
    overwrite: bool = False,
    group: dist.ProcessGroup | None = None,
    storage_options: StorageOptions | None = None,
    memory_budget: int = DEFAULT_MEMORY_BUDGET,
    sync: bool = True,
    verify: bool = True,
    progress: bool | None = None,
) -> None:
    """Saves a model of transformers as a Hugging Face folder, with no weights on a local disk.

    The weights are complete or invisible. `dtype` converts the floating-point parameters. `extras`
    are saved beside them: a tokenizer, a processor, or anything small with a `save_pretrained`.

    For a model with DTensors, as FSDP2 and tensor parallelism make, call it on every rank of
    `group`, which is by default the whole job. The ranks write different shards at once, and each
    holds one shard at a time. For any other model, call it on one rank, or on all with `group`.

    The other arguments are as for `Writer`.
    """
    url, model = os.fspath(url).strip(), _unwrapped(model)
    if group is None and any(isinstance(each, DTensor) for each in model.parameters()):
        group = dist.group.WORLD
    ranks = ranks_of(group)
    rank, size = (ranks.rank, dist.get_world_size(group)) if ranks else (0, 1)

    with on_all_ranks(ranks, "save") as layouts:
        if getattr(model, "hf_quantizer", None) is not None:
            raise UsageError("the model is quantised; use its own save_pretrained")
        destination = _core.Destination(url, text_options(storage_options), overwrite, sync, verify)
        layout = Layout(model, dtype)
        sizes = [(name, stored.nbytes) for name, stored in layout.stored.items()]
        layouts.append(zlib.crc32(repr([url, sizes]).encode()))
    _expect_one_model(ranks, layouts)

    def write_small_files() -> None:
        for name, content in small_files.items():
            destination.write_file(name, content)

    with changing(url), contextlib.ExitStack() as on_failure:
        with on_all_ranks(ranks, "save") as plans:
            if rank == 0:
                small_files = _small_files(model, dtype, extras)
                plans.append(destination.plan_model(sizes, str(max_shard_size)))
                # New weights appear last. Old ones keep their configuration until they go.
                if not plans[0][1]:
                    write_small_files()
        shards, replaces = plans[0]
        written: list[str] = []
        on_failure.callback(destination.discard_shards, written)
        total = sum(nbytes for _, nbytes in sizes)
        with ProgressBar(shown(progress) if rank == 0 else False, f"Saving {url}", total) as bar:
            for start in range(0, len(shards), size):
                at_once = shards[start : start + size]
                file, names, _ = at_once[rank] if rank < len(at_once) else ("", [], 0)
                gathered = _gather(layout, at_once, names)
                with on_all_ranks(ranks, "save"):
                    if file:
                        _write_shard(destination, file, layout.make(names, gathered), memory_budget)
                        written.append(file)
                del gathered
                bar.advance(sum(nbytes for _, _, nbytes in at_once))
        # If publishing seems to fail, the index may name the shards all the same.
        on_failure.pop_all()
        with on_all_ranks(ranks, "save"):
            if rank == 0:
                if replaces:
                    write_small_files()
                destination.publish_model(plans[0])
