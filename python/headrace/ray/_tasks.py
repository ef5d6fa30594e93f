"""What the source and the stage have in common."""

import math
import secrets
from typing import Any

import pyarrow as pa
import ray
from ray.data.extensions import ArrowTensorArray

from headrace._images.program import as_numpy


def task_threads() -> int:
    """One decoding thread for each CPU that Ray gave the running task or actor."""
    context = ray.get_runtime_context() if ray.is_initialized() else None
    if context is None or context.get_task_id() is None:
        return 1
    return max(1, math.ceil(context.get_assigned_resources().get("CPU", 1)))


def seed_or_random(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else seed


def tensor_columns(name: str, images: Any) -> dict[str, pa.Array]:
    """Shares the batch's memory. A list or dict of arrays gives a column for each."""
    if isinstance(images, list | dict):
        named = images.items() if isinstance(images, dict) else enumerate(images)
        columns = (tensor_columns(f"{name}_{key}", each) for key, each in named)
        return {key: column for some in columns for key, column in some.items()}
    array = as_numpy(images)
    return {name: ArrowTensorArray.from_numpy(array) if array.ndim > 1 else pa.array(array)}
