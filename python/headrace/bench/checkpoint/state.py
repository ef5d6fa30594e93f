"""What a rank of the checkpoint benchmark holds in memory."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_model_state_dict,
    set_state_dict,
)
from torch.distributed.tensor import DTensor, Replicate, Shard

from headrace import _core
from headrace.bench import _internals
from headrace.bench.checkpoint.parallel import Meshes, device_of, parallel_model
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


class TrainingState:
    """A model with AdamW and a few plain values, parallelised as a training script would do it."""

    def __init__(self, setup: Setup, meshes: Meshes) -> None:
        self.message = setup.message
        self.model = self.trained = parallel_model(setup, meshes, "model.")
        if setup.params.get("precision") == "mixed":
            self.trained = parallel_model(setup, meshes, "master.")
            for parameter in self.model.parameters():
                local(parameter).zero_()
        self.optimizer = torch.optim.AdamW(self.trained.parameters())
        # Otherwise torch would take a step to build this, and hold gradients that count as memory.
        for parameter in self.trained.parameters():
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
        trained, optimizer = get_state_dict(self.trained, self.optimizer, options=options)
        if self.message["pp"] > 1:
            # DCP keeps one rank's copy of this list, so each stage must name all parameters.
            names = sorted([*self.message["tensors"], *self.message["elsewhere"]])
            everywhere = [n.removeprefix("model.") for n in names if n.startswith("model.")]
            cast(Any, optimizer)["param_groups"][0]["params"] = everywhere
        state_dict = {"model": trained, "optimizer": optimizer, "trainer": dict(self.trainer)}
        if self.trained is self.model:
            return state_dict
        model = get_model_state_dict(self.model, options=options)
        return state_dict | {"model": model, "master": trained}

    def set(self, state_dict: StateDict) -> None:
        if self.trained is not self.model:
            set_model_state_dict(self.model, state_dict["model"])
        set_state_dict(
            self.trained,
            self.optimizer,
            model_state_dict=state_dict["model" if self.trained is self.model else "master"],
            optim_state_dict=state_dict["optimizer"],
        )
        self.trainer = state_dict["trainer"]


def needs_placed_tensors(setup: Setup) -> bool:
    """Whether the state is plain tensors that tell DCP where they lie, since it has no mesh."""
    message = setup.message
    is_simple = message["parallelism"] in ("none", "ddp", "fsdp", "tp-dp")
    return message["is_share"] or not (message["generated"] or is_simple)


class BareState:
    """Tensors by flat name, of a user's checkpoint or of one host's share. They have no model."""

    def __init__(self, setup: Setup, meshes: Meshes) -> None:
        self.tensors: StateDict = {}
        for name, tensor in setup.message["tensors"].items():
            sizes = [end - begin for begin, end in tensor["slices"]]
            shard = torch.zeros(
                sizes, dtype=getattr(torch, tensor["dtype"]), device=device_of(setup)
            )
            if sizes and needs_placed_tensors(setup):
                self.place(shard, tensor)
            elif sizes and meshes.whole is not None:
                shard = self.distribute(shard, tensor, meshes.whole)
            self.tensors[name] = shard

    @staticmethod
    def place(shard: torch.Tensor, tensor: Message) -> None:
        """Gives it the attributes of torch's `CheckpointableTensor`."""
        vars(shard).update(
            global_shape=tuple(tensor["shape"]),
            global_offsets=(tuple(begin for begin, _ in tensor["slices"]),),
            local_offsets=((0,) * shard.ndim,),
            local_sizes=(tuple(shard.shape),),
        )

    @staticmethod
    def distribute(shard: torch.Tensor, tensor: Message, mesh: Any) -> DTensor:
        placements: list[Any] = [Shard(0)]
        if mesh.ndim == 2:
            cut = tensor["tp_dimension"]
            placements.append(Replicate() if cut is None else Shard(cut))
            if cut == 0:
                # What fully_shard gives rows that TP has cut first; it has no public name.
                from torch.distributed.tensor.placement_types import _StridedShard

                placements[0] = _StridedShard(0, split_factor=mesh.size(1))
        whole = torch.empty(tensor["shape"], device="meta")
        return DTensor.from_local(shard, mesh, placements, shape=whole.shape, stride=whole.stride())

    def get(self) -> StateDict:
        return dict(self.tensors)

    def set(self, state_dict: StateDict) -> None:
        self.tensors = state_dict
