"""Checks that every rank of a group of four runs on really trained, really parallel state."""

import random

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from loadable import distribute
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import headrace.torch as hrt

KINDS = ["ddp", "fsdp2", "tp", "tp+dp", "hsdp"]


class Trainer:
    """Its sizes do not divide by the number of data-parallel ranks."""

    def __init__(self, kind, seed, steps):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(7, 12), nn.Tanh(), nn.Linear(12, 5), nn.LayerNorm(5))
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        if kind == "ddp":
            model = nn.parallel.DistributedDataParallel(model)
        elif kind == "fsdp2":
            fully_shard(model, mesh=init_device_mesh("cpu", (4,)))
        elif kind == "tp":
            parallelize_module(model, init_device_mesh("cpu", (4,)), plan)
        elif kind == "tp+dp":
            mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
            fully_shard(parallelize_module(model, mesh["tp"], plan), mesh=mesh["dp"])
        else:
            names = ("replicate", "shard")
            fully_shard(model, mesh=init_device_mesh("cpu", (2, 2), mesh_dim_names=names))
        self.model = model
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=0.01 * (seed + 1))
        self.progress = {"steps": steps, "name": f"run {seed}"}
        for _ in range(steps):
            self.step()

    def step(self):
        if torch.__version__ < "2.7" and isinstance(self.model, FSDPModule):
            # There FSDP2 shards a model on a CPU, but cannot run it.
            for parameter in self.model.parameters():
                parameter.grad = parameter.detach().sin()
        else:
            (self.model(torch.randn(3, 7)) - torch.randn(3, 5)).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state(self, **options):
        model, optimizer = get_state_dict(
            self.model, self.optimizer, options=StateDictOptions(**options)
        )
        return {"model": model, "optimizer": optimizer, "progress": dict(self.progress)}

    def snapshot(self):
        return torch.utils._pytree.tree_map_only(
            torch.Tensor, torch.clone, self.state(full_state_dict=True)
        )

    def restore(self, reader):
        state = self.state()
        dcp.load(state, storage_reader=reader)
        set_state_dict(
            self.model,
            self.optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
        )
        self.progress = state["progress"]


def assert_restores(kind, reader, expected):
    target = Trainer(kind, seed=1, steps=0)
    target.restore(reader)
    actual = target.snapshot()
    assert actual["progress"] == expected["progress"]
    assert actual["optimizer"]["param_groups"] == expected["optimizer"]["param_groups"]
    torch.testing.assert_close(actual["model"], expected["model"], rtol=0, atol=0)
    torch.testing.assert_close(
        actual["optimizer"]["state"], expected["optimizer"]["state"], rtol=0, atol=0
    )


def reader_restores_what_torch_saved(folder, kind):
    source = Trainer(kind, seed=0, steps=2)
    dcp.save(source.state(), storage_writer=dcp.FileSystemWriter(folder))
    expected = source.snapshot()
    for target in KINDS:
        assert_restores(target, hrt.Reader(folder), expected)


def torch_restores_what_writer_saved(folder, kind):
    source = Trainer(kind, seed=0, steps=2)
    dcp.save(source.state(), storage_writer=hrt.Writer(folder))
    expected = source.snapshot()
    assert_restores(kind, dcp.FileSystemReader(folder), expected)
    assert_restores(KINDS[KINDS.index(kind) - 1], dcp.FileSystemReader(folder), expected)
    assert_restores(KINDS[KINDS.index(kind) - 2], hrt.Reader(folder), expected)


def async_saves_hold_the_state_at_their_call(folder, kind):
    """Training and its collectives go on while each is written."""
    background = dist.new_group()
    source = Trainer(kind, seed=0, steps=1)
    expected = []
    for number in range(2):
        expected.append(source.snapshot())
        writer = hrt.Writer(f"{folder}/{number}")
        pending = dcp.async_save(source.state(), storage_writer=writer, process_group=background)
        source.step()
        dist.barrier()
        pending.result()
    for number, snapshot in enumerate(expected):
        assert_restores(kind, dcp.FileSystemReader(f"{folder}/{number}"), snapshot)


def reader_slices_one_file(folder, kind):
    expected = Trainer("ddp", seed=0, steps=2).snapshot()
    if dist.get_rank() == 0:
        torch.save(expected, f"{folder}/state.pt")
    dist.barrier()
    assert_restores(kind, hrt.Reader(f"{folder}/state.pt"), expected)


def random_topologies_agree_with_torch(folder, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    meshes = [init_device_mesh("cpu", shape) for shape in [(4,), (2, 2), (1, 4)]]
    whole = {}
    for number in range(25):
        shape = [draw.randint(1, 11) for _ in range(draw.randint(1, 3))]
        dtype = draw.choice([torch.float32, torch.bfloat16, torch.int64, torch.uint8])
        whole[f"t{number}"] = (torch.rand(shape) * 200 + 1).to(dtype)

    def scatter(tensor):
        mesh = draw.choice(meshes)
        choices = [Replicate(), *map(Shard, range(tensor.ndim))]
        placements = [draw.choice(choices) for _ in range(mesh.ndim)]
        if torch.__version__ < "2.7" and placements[1:] == placements[:1]:
            placements[1] = Replicate()  # Its own save misplaces a dimension that is cut twice.
        return distribute(tensor, mesh, placements)

    saved = {name: scatter(tensor) for name, tensor in whole.items()}
    wanted = {name: scatter(tensor) for name, tensor in whole.items()}
    dcp.save(saved, storage_writer=dcp.FileSystemWriter(f"{folder}/stock"))
    dcp.save(saved, storage_writer=hrt.Writer(f"{folder}/ours"))
    for written in ("stock", "ours"):
        for make_reader in (dcp.FileSystemReader, hrt.Reader):
            state = {name: torch.zeros_like(tensor) for name, tensor in wanted.items()}
            dcp.load(state, storage_reader=make_reader(f"{folder}/{written}"))
            for name, tensor in state.items():
                assert torch.equal(tensor.to_local(), wanted[name].to_local()), (name, written)
