"""What a rank of the checkpoint benchmark holds in memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from headrace import _core
from headrace.bench import _internals
from headrace.bench.driver import Message, Setup

# The optimizer would import it later, and a run's memory would include it.
_internals.import_dynamo()

StateDict = dict[str, Any]


def leaves(nested: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The flat name, container and key of each tensor and plain value, named as DCP names them."""
    for key, value in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
        if isinstance(value, Mapping) or (
            isinstance(value, list)
            and any(isinstance(item, Mapping | torch.Tensor) for item in value)
        ):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", nested, key


def flatten(nested: StateDict) -> StateDict:
    return {name: container[key] for name, container, key in leaves(nested)}


def local(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def device_of(setup: Setup) -> str:
    return setup.params.get("device", "cpu")


def make_mesh(setup: Setup) -> DeviceMesh | None:
    """Unset where every rank holds everything."""
    parallelism, tp = setup.message["parallelism"], setup.message["tp"]
    device = device_of(setup)
    if parallelism == "tp-dp":
        return init_device_mesh(device, (setup.world_size // tp, tp), mesh_dim_names=("dp", "tp"))
    if parallelism == "fsdp":
        return init_device_mesh(device, (setup.world_size,), mesh_dim_names=("dp",))
    return None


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


class TrainingState:
    """A model with AdamW and a few plain values, parallelised as a training script would do it."""

    def __init__(self, setup: Setup, mesh: DeviceMesh | None) -> None:
        self.message = setup.message
        parameters = {
            name.removeprefix("model."): tensor
            for name, tensor in self.message["tensors"].items()
            if name.startswith("model.")
        }
        self.model = make_model(parameters)
        if mesh is not None:
            if mesh.ndim == 2:
                cut_over_tp(self.model, parameters, mesh["tp"])
            for layer in self.model.get_submodule("model.layers").children():
                fully_shard(layer, mesh=mesh["dp"])
            fully_shard(self.model, mesh=mesh["dp"])
        self.model.to_empty(device=device_of(setup))
        if self.message["parallelism"] == "ddp":
            self.model = nn.parallel.DistributedDataParallel(self.model, init_sync=False)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        # Otherwise torch would take a step to build this, and hold gradients that count as memory.
        for parameter in self.model.parameters():
            local(parameter).zero_()
            self.optimizer.state[parameter] = {
                "step": torch.zeros(()),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        self.trainer = {
            name.removeprefix("trainer."): type(value)()
            for name, value in self.message["values"].items()
            if name.startswith("trainer.")
        }

    def generate(self) -> None:
        """Gives every tensor and plain value the content that the harness expects."""
        state_dict = self.get()
        for name, container, key in leaves(state_dict):
            if tensor := self.message["tensors"].get(name):
                held = local(container[key]).view(-1).view(torch.uint8)
                memory = held.cpu()
                _core.generate_shard(name, tensor["shape"], tensor["slices"], memory.numpy())
                held.copy_(memory)
            elif name in self.message["values"]:
                container[key] = self.message["values"][name]
        self.set(state_dict)

    def get(self) -> StateDict:
        return self._state_dict(StateDictOptions())

    def gather(self) -> StateDict:
        """Whole tensors, on rank 0 only."""
        return self._state_dict(StateDictOptions(full_state_dict=True, cpu_offload=True))

    def _state_dict(self, options: StateDictOptions) -> StateDict:
        model, optimizer = get_state_dict(self.model, self.optimizer, options=options)
        return {"model": model, "optimizer": optimizer, "trainer": dict(self.trainer)}

    def set(self, state_dict: StateDict) -> None:
        set_state_dict(
            self.model,
            self.optimizer,
            model_state_dict=state_dict["model"],
            optim_state_dict=state_dict["optimizer"],
        )
        self.trainer = state_dict["trainer"]


class BareState:
    """The tensors of a user's checkpoint, by flat name. There is no model to put them in."""

    def __init__(self, setup: Setup, mesh: DeviceMesh | None) -> None:
        self.tensors: StateDict = {}
        for name, tensor in setup.message["tensors"].items():
            sizes = [end - begin for begin, end in tensor["slices"]]
            shard = torch.zeros(
                sizes, dtype=getattr(torch, tensor["dtype"]), device=device_of(setup)
            )
            if mesh is not None and sizes:
                whole = torch.empty(tensor["shape"], device="meta")
                placements = self.placements(mesh, tensor["tp_dimension"])
                shard = DTensor.from_local(
                    shard, mesh, placements, shape=whole.shape, stride=whole.stride()
                )
            self.tensors[name] = shard

    @staticmethod
    def placements(mesh: DeviceMesh, tp_dimension: int | None) -> list[Any]:
        if mesh.ndim == 1:
            return [Shard(0)]
        if tp_dimension == 0:
            # What fully_shard gives a tensor whose rows TP has cut first; it has no public name.
            from torch.distributed.tensor.placement_types import _StridedShard

            return [_StridedShard(0, split_factor=mesh.size(1)), Shard(0)]
        return [Shard(0), Replicate() if tp_dimension is None else Shard(tp_dimension)]

    def get(self) -> StateDict:
        return dict(self.tensors)

    def set(self, state_dict: StateDict) -> None:
        self.tensors = state_dict
