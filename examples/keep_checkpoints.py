"""Trains a small model, keeps its last three checkpoints, and resumes from the latest.

    python examples/keep_checkpoints.py s3://bucket/run --steps 100

Kill it at any moment and run it again: it ends with the same loss. A local folder works too.
"""

import argparse

import torch
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import headrace.torch as hrt

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("url", help="the folder of the run")
parser.add_argument("--steps", type=int, default=100, help="train until this step")
arguments = parser.parse_args()

torch.manual_seed(0)
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)


def state() -> dict:
    model_state, optimizer_state = get_state_dict(model, optimizer)
    return {"model": model_state, "optimizer": optimizer_state}


run = hrt.Checkpoints(arguments.url, keep=3)
done, saved = 0, state()
if run.latest() is not None:
    done = run.load(saved)
    set_state_dict(
        model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
    )

for step in range(done + 1, arguments.steps + 1):
    batch = torch.randn(16, 8, generator=torch.Generator().manual_seed(step))
    loss = torch.nn.functional.mse_loss(model(batch), batch)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item()}", flush=True)
    if step % 10 == 0:
        run.save(step, state(), background=True)
run.wait()
