"""From a stored tensor and a sharding to host buffers, and from those to a jax.Array."""

import math
from collections import defaultdict
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from headrace import _core
from headrace._errors import UsageError
from headrace._load import Target

Layout: TypeAlias = jax.sharding.Sharding | jax.ShapeDtypeStruct | jax.Array


def sharding_of(name: str, layout: object) -> jax.sharding.Sharding:
    sharding = getattr(layout, "sharding", layout)
    if not isinstance(sharding, jax.sharding.Sharding):
        raise UsageError(
            f"shardings[{name!r}] is {layout!r:.100}, but must be a sharding such as "
            "NamedSharding(mesh, PartitionSpec()), or a ShapeDtypeStruct that has one"
        )
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        raise UsageError(f"shardings[{name!r}] has an abstract mesh; give one with devices")
    return sharding


class ArrayPlan:
    """One array to build. Local devices that hold the same shard share one host buffer."""

    def __init__(self, checkpoint: _core.Checkpoint, stored_name: str, layout: Layout) -> None:
        stored = checkpoint.tensors[stored_name]
        subject = f"{checkpoint.url}: '{stored_name}'"
        self._stored_name, self._shape = stored_name, stored.shape
        self._sharding = sharding_of(stored_name, layout)

        # JAX has no complex32, and gives a whole byte to each element of a packed type.
        if stored.dtype.startswith(("float4", "float6", "complex32")):
            raise UsageError(f"{subject} is {stored.dtype}, which JAX cannot hold as it is stored")
        self._stored_dtype = jnp.dtype(stored.dtype)
        self._dtype = jnp.dtype(getattr(layout, "dtype", self._stored_dtype))
        if (narrowed := jax.dtypes.canonicalize_dtype(self._dtype)) != self._dtype:
            raise UsageError(
                f"{subject} would be {self._dtype}, which JAX cuts to {narrowed}; turn on "
                f"jax_enable_x64, or give a ShapeDtypeStruct of {narrowed} to convert it"
            )
        if (shape := tuple(getattr(layout, "shape", stored.shape))) != stored.shape:
            raise UsageError(f"{subject} has shape {stored.shape}, but {shape} was asked for")

        try:
            self._shard_shape = tuple(self._sharding.shard_shape(stored.shape))
            indices = self._sharding.addressable_devices_indices_map(stored.shape)
        except (ValueError, IndexError) as error:
            raise UsageError(
                f"{subject} has shape {stored.shape}, which {self._sharding} cannot cut evenly"
            ) from error
        self._devices: dict[tuple[int, ...], list[Any]] = defaultdict(list)  # By origin.
        for device, index in indices.items():
            self._devices[tuple(cut.start or 0 for cut in index or ())].append(device)
        self._buffers: list[np.ndarray] = []

    def __repr__(self) -> str:
        """The same in every process."""
        return f"{self._stored_name} {self._shard_shape} {self._dtype}"

    @property
    def shard_bytes(self) -> int:
        return math.prod(self._shard_shape) * self._stored_dtype.itemsize

    def host_bytes(self, local_devices: int) -> int:
        """The most that a process with so many devices allocates."""
        shards = math.prod(self._shape) // max(1, math.prod(self._shard_shape))
        return self.shard_bytes * min(shards, local_devices)

    def allocate(self) -> list[Target]:
        self._buffers = [_core.allocate(self.shard_bytes) for _ in self._devices]
        return [
            Target(self._stored_name, origin, self._shard_shape, buffer.ctypes.data)
            for origin, buffer in zip(self._devices, self._buffers, strict=True)
        ]

    def build(self) -> jax.Array:
        """Starts the copies to the devices. A CPU device adopts its buffer instead."""
        buffers, self._buffers = self._buffers, []
        shards = []
        for devices, buffer in zip(self._devices.values(), buffers, strict=True):
            values = buffer.view(self._stored_dtype).reshape(self._shard_shape)
            values = values.astype(self._dtype, copy=False)
            for device in devices:
                place = jax.sharding.SingleDeviceSharding(
                    device, memory_kind=self._sharding.memory_kind
                )
                shards.append(jax.device_put(values, place, may_alias=True))
        return jax.make_array_from_single_device_arrays(
            self._shape, self._sharding, shards, dtype=self._dtype
        )
