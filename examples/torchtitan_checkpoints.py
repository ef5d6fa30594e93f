"""torchtitan's checkpoint manager keeps three checkpoints in a bucket, and resumes from the latest.

    torchrun --standalone examples/torchtitan_checkpoints.py s3://bucket/run --steps 100

Kill it at any moment and run it again. torchtitan itself needs s3fs or gcsfs to list the bucket.
"""

import argparse

import torch
import torch.distributed as dist
from torchtitan.components.checkpointer import CheckpointManager

import headrace.torch as hrt


def main() -> None:
    hrt.install()  # The one line that differs.

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url", help="the folder of the run")
    parser.add_argument("--steps", type=int, default=100, help="train until this step")
    parser.add_argument("--async-mode", default="async", help="torchtitan's setting")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    config = CheckpointManager.Config(
        folder=arguments.url, interval=10, keep_latest_k=3, async_mode=arguments.async_mode
    )
    manager = CheckpointManager(
        config,
        model_parts=[model],
        optimizers=optimizer,
        lr_schedulers=schedule,
        ema=None,
        extra_states={},
        sd_adapter=None,
    )

    manager.load()
    for step in range(schedule.last_epoch + 1, arguments.steps + 1):
        batch = torch.randn(16, 8, generator=torch.Generator().manual_seed(step))
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        manager.maybe_wait_for_staging()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        print(f"step {step}: loss {loss.item()}", flush=True)
        manager.save(step)
    manager.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
