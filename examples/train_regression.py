"""Trains a small model to predict a number, or a list of numbers, from an image.

python examples/train_regression.py s3://bucket/faces.csv --target age
python examples/train_regression.py 's3://bucket/shards/*.tar' --target json.aesthetic_score
"""

import argparse

import torch
from torch import nn

import headrace as hr


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Trains a small regression model.")
    parser.add_argument("source", help="a table of URLs, Parquet or WebDataset shards")
    parser.add_argument("--target", default="", help="a column, a tar member or a JSON key")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224, help="the side of a crop")
    args = parser.parse_args(arguments)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = hr.list_images(args.source, label_column=args.target)
    crop = hr.TrainTransform(args.size, scale=(0.8, 1.0))
    loader = hr.ImageLoader(dataset, args.batch_size, crop, device=device)
    # The listing knows every target before any image is fetched.
    known = torch.tensor(dataset.labels, dtype=torch.float32, device=device).view(len(dataset), -1)
    mean, spread = known.mean(0), known.std(0)

    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(mean)))
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=3e-3)
    for epoch in range(args.epochs):
        total = torch.zeros((), device=device)
        for images, targets in loader:
            errors = (mean + spread * model(images) - targets.view(len(images), -1).float()).abs()
            optimizer.zero_grad()
            errors.mean().backward()
            optimizer.step()
            total += errors.detach().sum()
        print(f"epoch {epoch}: mean error {total / known.numel():.3f}", flush=True)


if __name__ == "__main__":
    main()
