"""Trains a small model with FSDP, saving straight to a bucket, and resumes on any number of ranks.

    torchrun --nproc-per-node 4 examples/resume_fsdp.py s3://bucket/run --steps 10
    torchrun --nproc-per-node 2 examples/resume_fsdp.py s3://bucket/run --steps 20

The second run restores what the first saved, and prints the same fingerprint of the parameters and
the optimizer's state. A local folder works too.
"""

import argparse
import hashlib
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import headrace as hr
import headrace.torch as hrt

VOCABULARY, WIDTH, BATCH = 251, 64, 48


def build() -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH),
        nn.Linear(WIDTH, 4 * WIDTH),
        nn.GELU(),
        nn.Linear(4 * WIDTH, VOCABULARY),
    )
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return model, torch.optim.AdamW(model.parameters(), lr=0.01)


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> float:
    """Learns to count. Each step's batch is the same for any number of ranks."""
    batch = torch.randint(VOCABULARY, (BATCH,), generator=torch.Generator().manual_seed(step))
    tokens = batch[dist.get_rank() :: dist.get_world_size()]
    loss = nn.functional.cross_entropy(model(tokens), (tokens + 1) % VOCABULARY)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def state_of(model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> dict[str, Any]:
    model_state, optimizer_state = get_state_dict(model, optimizer)
    return {"model": model_state, "optimizer": optimizer_state, "step": step}


def save(url: str, model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    # The checkpoint that this replaces stays loadable until the new one is whole.
    dcp.save(state_of(model, optimizer, step), storage_writer=hrt.Writer(url, overwrite=True))


def restore(url: str, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the number of steps already taken."""
    try:
        hr.open(url)
    except hr.NotFoundError:
        return 0
    state = state_of(model, optimizer, 0)
    dcp.load(state, storage_reader=hrt.Reader(url))
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    return state["step"]


def fingerprint(model: nn.Module, optimizer: torch.optim.Optimizer) -> str:
    digest = hashlib.sha256()
    for parameter in model.parameters():
        moments = optimizer.state[parameter]
        for tensor in (parameter, *(moments[name] for name in sorted(moments))):
            whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
            digest.update(whole.detach().numpy().tobytes())
    return digest.hexdigest()[:16]


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url", help="the checkpoint's folder")
    parser.add_argument("--steps", type=int, default=10, help="train until this step")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    model, optimizer = build()
    done = restore(arguments.url, model, optimizer)
    if done:
        say(f"restored step {done}, fingerprint {fingerprint(model, optimizer)}")
    if done < arguments.steps:
        for step in range(done, arguments.steps):
            say(f"step {step + 1}: loss {train_step(model, optimizer, step):.3f}")
        save(arguments.url, model, optimizer, arguments.steps)
        say(f"saved step {arguments.steps}, fingerprint {fingerprint(model, optimizer)}")
    dist.barrier()  # Gloo aborts if Python exits while it still holds a reduced tensor.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
