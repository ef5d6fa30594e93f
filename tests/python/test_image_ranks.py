"""How a loader learns its rank and its cores, and how ranks stay in step."""

import itertools
import json
import os
import pickle
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from images import WRITERS, delivered, tiny_loader, write_folders

import headrace as hr
from headrace._images import ranks

COUNT = 24


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    write_folders(root, COUNT)
    return hr.list_images(root)


def set_variables(monkeypatch, text):
    for assignment in text.split():
        monkeypatch.setenv(*assignment.split("="))


@pytest.mark.parametrize(
    ("variables", "rank", "world_size"),
    [
        ("SLURM_PROCID=2 SLURM_NTASKS=3", 2, 3),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=0 ENVIRONMENT=BATCH", 1, 2),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH", 0, 1),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_ID=0 SLURM_PTY_PORT=9", 0, 1),
        ("SLURM_PROCID=1 SLURM_NTASKS=2 RANK=3 WORLD_SIZE=4", 3, 4),
        ("SLURM_PROCID=3 SLURM_NTASKS=4 WORLD_SIZE=4 LOCAL_RANK=1", 3, 4),
        ("SLURM_PROCID=1 SLURM_NTASKS=2 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6", 5, 6),
        ("HOROVOD_RANK=2 HOROVOD_SIZE=4", 2, 4),
        ("PMI_RANK=1 PMI_SIZE=3", 1, 3),
        ("WORLD_SIZE=4 LOCAL_RANK=3 NODE_RANK=0", 3, 4),
        ("WORLD_SIZE=2 LOCAL_RANK=1 SLURM_PROCID=0 SLURM_NTASKS=1", 1, 2),
    ],
)
def test_launchers_give_the_rank(dataset, monkeypatch, variables, rank, world_size):
    expected = delivered(tiny_loader(dataset, rank=rank, world_size=world_size))
    set_variables(monkeypatch, variables)
    assert delivered(tiny_loader(dataset)) == expected
    assert delivered(tiny_loader(dataset, rank=rank)) == expected
    assert len(delivered(tiny_loader(dataset, world_size=1))) == COUNT


@pytest.mark.parametrize(
    "variables", ["WORLD_SIZE=4", "WORLD_SIZE=4 LOCAL_RANK=1 NODE_RANK=1", "RANK=x WORLD_SIZE=2"]
)
def test_an_unknown_rank_is_never_guessed(dataset, monkeypatch, variables):
    set_variables(monkeypatch, variables)
    with pytest.raises(hr.UsageError, match="RANK"):
        iter(tiny_loader(dataset))


JOB = """
import json, os, sys
import headrace as hr
folder, framework, meeting, rank = *sys.argv[1:4], int(sys.argv[4])
early = hr.ImageLoader(folder, 4, hr.TrainTransform(8))
next(iter(early))
if framework == "torch":
    import torch.distributed as dist
    dist.init_process_group("gloo", init_method="file://" + meeting, rank=rank, world_size=2)
else:
    import jax
    jax.distributed.initialize(meeting, 2, rank, coordinator_bind_address=meeting)
os.environ.update(SLURM_PROCID="0", SLURM_NTASKS="5")
late = hr.ImageLoader(folder, 4, hr.TrainTransform(8))
shares = [[len(each), [i for b in each for i in b.indices.tolist()]] for each in (early, late)]
print(json.dumps(shares))
if framework == "torch":
    dist.barrier()
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_started_framework_gives_the_rank_even_to_an_older_loader(tmp_path, framework):
    write_folders(tmp_path / "images", COUNT)
    meeting = tmp_path / "meeting" if framework == "torch" else f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-c", JOB, tmp_path / "images", framework, meeting]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen([*command, rank], stdout=subprocess.PIPE, env=environment) for rank in "01"
    ]
    try:
        for rank, process in enumerate(processes):
            share = delivered(tiny_loader(tmp_path / "images", rank=rank, world_size=2))
            output = process.communicate(timeout=200)[0].splitlines()[-1]
            assert json.loads(output) == [[3, share]] * 2
    finally:
        for process in processes:
            process.kill()


def test_a_loader_that_is_sent_to_a_process_finds_that_ones_rank(dataset, monkeypatch):
    options = {"seed": 3, "repeats": 2, "weights": range(COUNT)}
    loader, expected = (
        tiny_loader(dataset, **options, **each) for each in ({}, {"rank": 1, "world_size": 3})
    )
    for each in (loader, expected):
        each.set_epoch(2)
    next(iter(loader))
    sent = pickle.dumps(loader)
    set_variables(monkeypatch, "RANK=1 WORLD_SIZE=3")
    assert delivered(pickle.loads(sent)) == delivered(expected)


LIGHTNING = """
import json, sys, lightning, torch
import headrace as hr

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), [[], []]
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
    def training_step(self, batch):
        images, _ = batch
        self.seen[self.current_epoch] += batch.indices.tolist()
        return self.weight * images.mean()
    def on_train_end(self):
        with open(f"{self.global_rank}.json", "w") as file:
            json.dump(self.seen, file)

if __name__ == "__main__":
    loader = hr.ImageLoader("images", 4, hr.TrainTransform(8), device="cpu")
    next(iter(loader))
    options = {"accelerator": "cpu", "devices": 2, "max_epochs": 2, "barebones": True}
    lightning.Trainer(strategy=sys.argv[1], **options).fit(Model(), loader)
"""


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning_gives_each_rank_its_share(tmp_path, monkeypatch, strategy):
    write_folders(tmp_path / "images", COUNT)
    (tmp_path / "train.py").write_text(LIGHTNING)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    subprocess.run([sys.executable, "train.py", strategy], cwd=tmp_path, check=True, timeout=500)
    for rank in range(2):
        loader = tiny_loader(tmp_path / "images", rank=rank, world_size=2)
        seen = json.loads((tmp_path / f"{rank}.json").read_text())
        assert seen == [delivered(loader), delivered(loader)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize(
    ("variables", "own_cores", "quota", "threads"),
    [
        ("", 64, None, 64),
        ("", 64, 5.5, 6),
        ("LOCAL_WORLD_SIZE=8", 64, None, 8),
        ("LOCAL_WORLD_SIZE=8", 64, 16, 2),
        ("LOCAL_WORLD_SIZE=8", 64, 0.5, 1),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=4", 64, None, 16),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=4", 16, None, 16),
        ("SLURM_PROCID=9 SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_NODEID=2", 64, None, 32),
        ("SLURM_PROCID=5 SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_NODEID=1", 64, None, 16),
        ("SLURM_PROCID=0 SLURM_NTASKS_PER_NODE=4 SLURM_CPUS_ON_NODE=24", 6, None, 6),
        ("SLURM_PROCID=0 SLURM_NTASKS_PER_NODE=4 SLURM_CPUS_ON_NODE=24", 24, None, 6),
        ("SLURM_PROCID=0 SLURM_NTASKS_PER_NODE=4 ENVIRONMENT=BATCH", 64, None, 64),
        ("WORLD_SIZE=16 LOCAL_RANK=1", 64, None, 16),
    ],
)
def test_threads_are_this_ranks_part_of_the_host(monkeypatch, variables, own_cores, quota, threads):
    set_variables(monkeypatch, variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64 if pid else own_cores))
    monkeypatch.setattr(ranks._core, "cpu_quota", lambda: quota)
    four_gpus = SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: 4))
    monkeypatch.setitem(sys.modules, "torch", four_gpus)
    assert ranks.threads_for_each_rank() == threads


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("batch_size", [3, COUNT])
def test_a_look_at_the_first_batch_changes_nothing(tmp_path, kind, batch_size):
    WRITERS[kind](tmp_path, COUNT)
    looking, other = (tiny_loader(tmp_path, batch_size, rank=0, world_size=2) for _ in range(2))
    for looks, steps in [(1, None), (3, 2), (2, None), (1, 3), (0, None)]:
        iter(looking)
        for _ in range(looks):
            next(iter(looking))
        ours, theirs = (delivered(itertools.islice(each, steps)) for each in (looking, other))
        assert ours == theirs


@pytest.mark.parametrize("announce", [False, True])
def test_a_look_keeps_a_restored_place(dataset, announce):
    first, second = (tiny_loader(dataset, 2, rank=1, world_size=2) for _ in range(2))
    batches = iter(first)
    delivered(itertools.islice(batches, 2))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    if announce:
        second.set_epoch(0)
    assert delivered(second) == delivered(batches)


@pytest.mark.parametrize(("world_size", "steps", "distinct"), [(2, 2, 9), (1, 1, 9), (2, 1, 6)])
def test_loops_that_are_cut_short_get_new_samples(dataset, world_size, steps, distinct):
    loader = tiny_loader(dataset, rank=0, world_size=world_size)
    assert len({tuple(delivered(itertools.islice(loader, steps))) for _ in range(9)}) == distinct
