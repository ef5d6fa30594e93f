"""What the tests of transforms share."""

import functools
import random

import numpy as np
import torch
from images import encode, photo
from PIL import Image

import headrace as hr
from headrace._images.program import Program


def noise(width, height, levels=256):
    values = np.random.default_rng(width).integers(0, levels, (height, width, 3))
    return Image.fromarray((values * (255 // (levels - 1))).astype(np.uint8))


@functools.cache
def hard_images():
    """Besides photos, those on which a wrong rounding, order or edge shows most."""
    flat = [Image.new("RGB", (40, 33), color) for color in [(0, 255, 0), (200, 30, 115), "white"]]
    return [photo(131, 97), photo(64, 64, 1), noise(75, 120), noise(53, 41, levels=2), *flat]


def png(image):
    return encode(image, "PNG", compress_level=0)


def python_ops(transform, image):
    """Those of a loader, without the loader."""
    first = functools.partial(hr._core.decode_bytes, [png(image)])
    return Program(transform, lambda native: first(native, True, 0, 0, None, 1)).python_ops


def ours(transform, image, count=1):
    """That many draws, all by native steps."""
    assert python_ops(transform, image) == []
    images = hr.decode([png(image)] * count, transform, seed=0, threads=1)
    return torch.as_tensor(images).float().numpy()


def theirs(transform, image, count=1):
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    results = [transform(image) for _ in range(count)]
    if isinstance(results[0], Image.Image):
        return np.stack(results).astype(np.float32).transpose(0, 3, 1, 2)
    return torch.stack(results).float().numpy()
