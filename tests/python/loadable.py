"""Checkpoints for the tests of loading, written by torch and the safetensors package."""

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import distribute_tensor

FORMATS = ["safetensors", "pt", "dcp"]


def noise(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def weights():
    return {
        "embed.weight": noise(301, 512, dtype=torch.bfloat16),
        "layers.0.weight": noise(640, 1024, seed=1),
        "layers.0.bias": noise(6, seed=2),
        "layers.1.weight": noise(7, 5, 9, seed=3),
        "positions": torch.arange(11),
        "scale": noise(seed=4),
        "nothing": torch.empty(0, 4),
    }


def size_of(state):
    return sum(tensor.nbytes for tensor in state.values())


def blank(state, **options):
    return {name: torch.full_like(tensor, 7, **options) for name, tensor in state.items()}


def holding(buffer, whole_shape, *shards):
    """A CheckpointableTensor. A shard is its origin in the whole, that in `buffer`, and a shape."""
    buffer.global_shape = tuple(whole_shape)
    buffer.global_offsets, buffer.local_offsets, buffer.local_sizes = zip(*shards, strict=True)
    return buffer


def distribute(tensor, mesh, placements):
    """Every rank holds the same `tensor`, so a torch that can skip sending it does."""
    options = {"src_data_rank": None} if torch.__version__ >= "2.7" else {}
    return distribute_tensor(tensor, mesh, placements, **options)


def write(state, folder, format):
    """Returns the path of the checkpoint."""
    path = folder / f"model.{format}"
    if format == "safetensors":
        safetensors.torch.save_file(state, path)
    elif format == "pt":
        torch.save(state, path)
    else:
        dcp.save(state, checkpoint_id=path, no_dist=True)
    return path


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def bits(tensor):
    return tensor.contiguous().view(-1).view(torch.uint8)
