"""Trains a small classifier on images in a folder or a bucket, resuming where it stopped.

    python examples/train_images.py s3://bucket/train --validate s3://bucket/val --checkpoint run.pt
    torchrun --nproc-per-node 8 examples/train_images.py s3://bucket/train

One `hr.ImageLoader` stands where a script would have ImageFolder, its transforms,
DistributedSampler and DataLoader.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import headrace as hr


def small_model(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2), nn.GroupNorm(4, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


@torch.no_grad()
def accuracy(model: nn.Module, loader: hr.ImageLoader, device: torch.device) -> float:
    correct = torch.zeros((), device=device)
    for batch in loader:
        correct += ((model(batch.images).argmax(1) == batch.labels) & batch.valid).sum()
    if dist.is_initialized():
        dist.all_reduce(correct)
    return correct.item() / len(loader.dataset)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Trains a small classifier.")
    parser.add_argument("source", help="class folders, shards, a table of URLs or a manifest")
    parser.add_argument("--validate", help="another source with the same classes")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224, help="the side of a crop")
    parser.add_argument("--checkpoint", type=Path, help="a file that every rank can read")
    args = parser.parse_args(arguments)

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    group = dist.group.WORLD  # With one, only the first rank lists.
    first_rank = group is None or dist.get_rank() == 0

    images = hr.list_images(args.source, group=group)
    loader = hr.ImageLoader(images, args.batch_size, hr.TrainTransform(args.size), device=device)
    validation = None
    if args.validate:
        held_out = hr.list_images(args.validate, group=group)
        if held_out.classes != images.classes:
            parser.error("the two sources have different classes")
        centre = hr.EvalTransform(args.size, resize=args.size * 8 // 7)
        validation = hr.ImageLoader(held_out, args.batch_size, centre, shuffle=False, device=device)

    torch.manual_seed(0)
    model = small_model(len(loader.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
    if args.checkpoint and args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
    trained = model if group is None else nn.parallel.DistributedDataParallel(model)

    for epoch in range(loader.epoch, args.epochs):
        for step, batch in enumerate(loader, 1):
            losses = nn.functional.cross_entropy(
                trained(batch.images), batch.labels, reduction="none"
            )
            loss = (losses * batch.valid).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            # The loader's state is good after any step, also for another number of ranks.
            if args.checkpoint and first_rank and (step % 100 == 0 or loader.epoch > epoch):
                partial = args.checkpoint.with_name(args.checkpoint.name + ".partial")
                torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
                partial.replace(args.checkpoint)
        report = f"epoch {epoch}: loss {loss.item():.3f}"
        if validation:
            report += f", accuracy {accuracy(model, validation, device):.0%}"
        if first_rank:
            print(f"{report}, bottleneck: {loader.stats()['bottleneck']}", flush=True)
    if group is not None:
        dist.barrier()  # Gloo aborts if Python exits while it still holds a reduced tensor.
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
