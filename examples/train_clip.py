"""Trains a small CLIP model on images and their captions.

python examples/train_clip.py 's3://bucket/cc3m/{00000..00331}.tar'
python examples/train_clip.py s3://bucket/captions.parquet --caption text
"""

import argparse
import zlib

import torch
from torch import nn

import headrace as hr

WIDTH = 64
VOCABULARY = 1 << 14
WORDS = 32


def tokenize(captions: list[str]) -> torch.Tensor:
    """Hashes words, in place of a real tokenizer. Zero is padding."""
    tokens = torch.zeros(len(captions), WORDS, dtype=torch.long)
    for row, caption in zip(tokens, captions, strict=True):
        words = [1 + zlib.crc32(word) % (VOCABULARY - 1) for word in caption.encode().split()]
        row[: len(words)] = torch.tensor(words[:WORDS])
    return tokens


class Clip(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in [(3, 16), (16, 32), (32, WIDTH)]:
            layers += [nn.Conv2d(inputs, outputs, 3, stride=2), nn.GroupNorm(4, outputs), nn.ReLU()]
        self.images = nn.Sequential(
            *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTH, WIDTH)
        )
        self.texts = nn.Sequential(
            nn.EmbeddingBag(VOCABULARY, WIDTH, padding_idx=0), nn.Linear(WIDTH, WIDTH)
        )
        self.log_scale = nn.Parameter(torch.tensor(1 / 0.07).log())

    def forward(self, images: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """How well each image fits each caption."""
        seen = nn.functional.normalize(self.images(images))
        read = nn.functional.normalize(self.texts(tokens))
        return self.log_scale.exp() * seen @ read.T


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Trains a small CLIP model.")
    parser.add_argument("source", help="WebDataset shards, Parquet or a table of URLs")
    parser.add_argument("--caption", default="txt", help="a tar member, a JSON key or a column")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=224, help="the side of a crop")
    args = parser.parse_args(arguments)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    pairs = hr.list_images(args.source, fields=[args.caption], label_column="none")
    crop = hr.TrainTransform(args.size, scale=(0.9, 1.0), flip=0)
    loader = hr.ImageLoader(pairs, args.batch_size, crop, drop_last=True, device=device)

    torch.manual_seed(0)
    model = Clip().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    own = torch.arange(args.batch_size, device=device)
    for epoch in range(args.epochs):
        matched = torch.zeros((), device=device)
        for batch in loader:
            fits = model(batch.images, tokenize(batch.fields[args.caption]).to(device))
            loss = nn.functional.cross_entropy(fits, own) + nn.functional.cross_entropy(fits.T, own)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            matched += (fits.argmax(1) == own).float().mean() / len(loader)
        print(f"epoch {epoch}: images that find their caption: {matched:.0%}", flush=True)


if __name__ == "__main__":
    main()
