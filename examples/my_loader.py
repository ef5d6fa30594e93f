"""A loader of your own, as a function that the weights benchmark measures and verifies.

headrace bench weights model:small --store local --arm '{function: "examples/my_loader.py:load"}'
"""

from pathlib import Path

import torch
from safetensors.torch import load_file


def load(url: str, slices: dict[str, tuple[slice, ...]]) -> dict[str, torch.Tensor]:
    """Returns this rank's slice of every tensor, in memory of its own."""
    shards = {}
    for path in Path(url).glob("*.safetensors"):
        for name, tensor in load_file(path).items():
            shards[name] = tensor[slices[name]].clone()
    return shards
