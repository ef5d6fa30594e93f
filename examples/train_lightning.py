"""A Lightning run that keeps three checkpoints in a bucket, and resumes from the last.

    python examples/train_lightning.py s3://bucket/run --steps 100

Kill it at any moment and run it again. Lightning itself needs s3fs or gcsfs to list the bucket.
"""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import headrace.lightning


class Copier(lightning.LightningModule):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(width, width)

    def training_step(self, _: torch.Tensor) -> torch.Tensor:
        # Lightning does not restore a DataLoader's position, so the step decides the batch.
        batch = torch.randn(16, 8, generator=torch.Generator().manual_seed(self.global_step))
        loss = torch.nn.functional.mse_loss(self.layer(batch), batch)
        print(f"step {self.global_step + 1}: loss {loss.item()}", flush=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("url", help="the folder of the run")
parser.add_argument("--steps", type=int, default=100, help="train until this step")
arguments = parser.parse_args()

torch.manual_seed(0)
last_three = ModelCheckpoint(
    arguments.url,
    "{step}",
    every_n_train_steps=10,
    monitor="step",
    mode="max",
    save_top_k=3,
    save_last=True,
)
trainer = lightning.Trainer(
    plugins=[headrace.lightning.CheckpointIO()],  # The one line that differs.
    callbacks=[last_three],
    max_steps=arguments.steps,
    accelerator="cpu",
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(Copier(), torch.utils.data.DataLoader(range(1000)), ckpt_path="last")  # type: ignore[arg-type]
