"""Ray Train saving to a bucket and restoring from it, with nothing staged on disk.

    python examples/ray_train_checkpoint.py s3://bucket/runs --workers 4 --steps 10
    python examples/ray_train_checkpoint.py s3://bucket/runs --workers 2 --steps 20

Ray Train is told where each checkpoint lies but never moves it. The second run, like a restart
after a failure, gets the latest one from Ray Train and goes on from there.
"""

import argparse
from typing import Any

import ray.train
import ray.train.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import headrace.torch as hrt

RUN_NAME = "headrace-example"
SAVE_EVERY = 5


def train(config: dict[str, Any]) -> None:
    context = ray.train.get_context()
    device = ray.train.torch.get_device()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 32)).to(device)
    fully_shard(model, mesh=init_device_mesh(device.type, (context.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    def state_at(step: int) -> dict[str, Any]:
        model_state, optimizer_state = get_state_dict(model, optimizer)
        return {"model": model_state, "optimizer": optimizer_state, "step": step}

    def url_of(name: str) -> str:
        return f"{config['storage'].rstrip('/')}/{RUN_NAME}/{name}"

    first_step = 0
    if checkpoint := ray.train.get_checkpoint():
        state = state_at(0)
        # In place of `checkpoint.as_directory()`, which downloads all of it to every host.
        dcp.load(state, storage_reader=hrt.Reader(url_of(checkpoint.path.rpartition("/")[2])))
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        first_step = state["step"]

    for step in range(first_step + 1, config["steps"] + 1):
        torch.manual_seed(step * context.get_world_size() + context.get_world_rank())
        inputs = torch.randn(64, 32, device=device)
        loss = nn.functional.mse_loss(model(inputs), inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % SAVE_EVERY == 0 or step == config["steps"]:
            url = url_of(f"step-{step}")
            # A failure between the save and the report leaves a checkpoint that Ray does not know.
            dcp.save(state_at(step), storage_writer=hrt.Writer(url, overwrite=True))
            ray.train.report(
                {"first_step": first_step, "step": step, "loss": loss.item()},
                checkpoint=ray.train.Checkpoint(url),
                checkpoint_upload_mode=ray.train.CheckpointUploadMode.NO_UPLOAD,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("storage", help="a bucket URL, or the absolute path of a shared folder")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10, help="train until this step")
    arguments = parser.parse_args()

    result = ray.train.torch.TorchTrainer(
        train,
        train_loop_config={"storage": arguments.storage, "steps": arguments.steps},
        scaling_config=ray.train.ScalingConfig(num_workers=arguments.workers),
        run_config=ray.train.RunConfig(name=RUN_NAME, storage_path=arguments.storage),
    ).fit()
    print(
        "trained from step {first_step} to {step}, loss {loss:.3f}".format(**result.metrics or {})
    )


if __name__ == "__main__":
    main()
