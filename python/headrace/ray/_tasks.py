"""What the source and the stage have in common."""

import math
import secrets

import numpy as np
import pyarrow as pa
import ray
from ray.data.extensions import ArrowTensorArray


def task_threads() -> int:
    """One decoding thread for each CPU that Ray gave the running task or actor."""
    context = ray.get_runtime_context() if ray.is_initialized() else None
    if context is None or context.get_task_id() is None:
        return 1
    return max(1, math.ceil(context.get_assigned_resources().get("CPU", 1)))


def seed_or_random(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else seed


def tensor_column(images: np.ndarray) -> pa.Array:
    """Shares the batch's memory."""
    return ArrowTensorArray.from_numpy(images)
