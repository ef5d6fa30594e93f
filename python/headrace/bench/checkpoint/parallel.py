"""Builds one rank's part of a model, with the calls that a training script would make."""

from functools import partial
from typing import NamedTuple

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from headrace.bench.driver import Message, Setup


class Meshes(NamedTuple):
    """Each is unset where the strategy does without it."""

    whole: DeviceMesh | None = None
    fsdp: DeviceMesh | None = None  # Under HSDP, the replicas by the shards.
    tp: DeviceMesh | None = None
    ep: DeviceMesh | None = None
    expert_fsdp: DeviceMesh | None = None


class Experts(nn.Module):
    """One matrix of each expert of a layer."""

    def __init__(self, stacked: torch.Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(stacked)


def device_of(setup: Setup) -> str:
    return setup.params.get("device", "cpu")


def make_meshes(setup: Setup) -> Meshes:
    """Those of this rank's pipeline stage."""
    layout, device = setup.message, device_of(setup)
    parallelism = layout["parallelism"]
    if parallelism in ("none", "ddp") or layout["is_share"]:
        return Meshes()
    named = {"dp", {"tp-dp": "tp", "hsdp": "replicas"}.get(parallelism, parallelism)}
    names = tuple(n for n in ("pp", "replicas", "dp", "ep", "tp") if n in named or layout[n] > 1)
    mesh = init_device_mesh(device, tuple(layout[n] for n in names), mesh_dim_names=names)
    tp = mesh["tp"] if "tp" in names else None
    if parallelism == "hsdp":
        return Meshes(mesh, mesh["replicas", "dp"], tp)
    if parallelism in ("pp", "ep") and layout["dp"] == 1:
        return Meshes(mesh, None, tp, mesh["ep"] if "ep" in names else None)
    if parallelism == "ep":
        sizes = layout["pp"], layout["dp"] * layout["ep"]
        dense = init_device_mesh(device, sizes, mesh_dim_names=("stage", "dense"))["dense"]
        return Meshes(mesh, dense, None, mesh["ep"], mesh["dp"])
    return Meshes(mesh, mesh["dp"], tp)


def make_model(parameters: dict[str, Message]) -> nn.Module:
    """A tree of modules, on the meta device, whose parameters have these names and shapes."""
    model = nn.Module()
    for name, tensor in parameters.items():
        *path, leaf, _ = name.split(".")
        parent = model
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, nn.Module())
            parent = parent.get_submodule(part)
        shape = tensor["shape"]
        options = {"device": "meta", "dtype": getattr(torch, tensor["dtype"])}
        if len(shape) == 1:
            parent.add_module(leaf, nn.RMSNorm(shape, **options))
        elif len(shape) == 3:
            parent.add_module(leaf, Experts(torch.empty(shape, **options)))
        elif leaf == "embed_tokens":
            parent.add_module(leaf, nn.Embedding(shape[0], shape[1], **options))
        else:
            parent.add_module(leaf, nn.Linear(shape[1], shape[0], bias=False, **options))
    return model


def cut_over_tp(model: nn.Module, parameters: dict[str, Message], mesh: DeviceMesh) -> None:
    for name, tensor in parameters.items():
        if tensor["tp_dimension"] is not None:
            module = model.get_submodule(name.removesuffix(".weight"))
            # torch names its styles for the matrix that multiplies, which a Linear transposes.
            by_rows = (tensor["tp_dimension"] == 0) == isinstance(module, nn.Embedding)
            parallelize_module(module, mesh, RowwiseParallel() if by_rows else ColwiseParallel())


def cut_experts(model: nn.Module, parameters: dict[str, Message], meshes: Meshes) -> None:
    for name, tensor in parameters.items():
        if (dimension := tensor["expert_fsdp_dimension"]) is not None:
            module = model.get_submodule(name.removesuffix(".weight"))
            cut = distribute_tensor(module.get_parameter("weight"), meshes.ep, [Shard(0)])
            module.register_parameter("weight", nn.Parameter(cut))
            if meshes.expert_fsdp is not None:
                rule = partial(_shard_by, dimension)
                fully_shard(module, mesh=meshes.expert_fsdp, shard_placement_fn=rule)


def _shard_by(dimension: int, parameter: nn.Parameter) -> Shard:
    return Shard(dimension)


def parallel_model(setup: Setup, meshes: Meshes, prefix: str) -> nn.Module:
    """Of the tensors under `prefix`, which are only those of this rank's pipeline stage."""
    parameters = {
        name.removeprefix(prefix): tensor
        for name, tensor in setup.message["tensors"].items()
        if name.startswith(prefix)
    }
    model = make_model(parameters)
    if meshes.tp is not None:
        cut_over_tp(model, parameters, meshes.tp)
    cut_experts(model, parameters, meshes)
    if meshes.fsdp is not None:
        for layer in model.get_submodule("model.layers").children():
            fully_shard(layer, mesh=meshes.fsdp)
        fully_shard(model, mesh=meshes.fsdp)
    model.to_empty(device=device_of(setup))
    if setup.message["parallelism"] == "ddp":
        return nn.parallel.DistributedDataParallel(model, init_sync=False)
    return model
