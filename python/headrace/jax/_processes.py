"""The JAX processes that load together, as a load meets them."""

import itertools
import json
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from headrace._errors import UnavailableError
from headrace._meeting import Ranks, gather_by_adding
from headrace.jax._internals import KeyValueStore

# By the indices of the processes.
_load_numbers: dict[tuple[int, ...], Iterator[int]] = defaultdict(itertools.count)


class _Processes:
    """See `headrace._meeting.Ranks`. A rank is a position in `indices`."""

    def __init__(self, indices: tuple[int, ...], timeout: float) -> None:
        self.rank = indices.index(jax.process_index())
        self.timeout = timeout
        self._indices = indices

    def name(self, rank: int) -> str:
        return f"process {self._indices[rank]}"

    def cluster(self, hosts: list[int]) -> None:
        return None


class _ThroughService(_Processes):
    """The first process collects the messages in the coordination service, and posts them as one.

    The service's barriers are of no use: they take its own ids, which may not be process indices.
    """

    def __init__(self, indices: tuple[int, ...], timeout: float) -> None:
        super().__init__(indices, timeout)
        self._store = KeyValueStore()
        self._series = f"headrace/{zlib.crc32(repr(indices).encode())}"
        self._load = next(_load_numbers[indices])
        self._rounds = itertools.count()

    def all_gather(self, mine: str) -> list[str]:
        folder = f"{self._series}/{self._load}/{next(self._rounds)}"
        deadline = time.monotonic() + self.timeout

        def wait_for(key: str) -> str:
            return self._store.wait_for(key, max(1, round((deadline - time.monotonic()) * 1000)))

        try:
            self._store.set(f"{folder}/{self.rank}", json.dumps(mine))
            if self.rank == 0:
                each = [wait_for(f"{folder}/{rank}") for rank in range(len(self._indices))]
                self._store.set(f"{folder}/all", f"[{','.join(each)}]")
                # Everyone has come to this load, so nobody still reads the last.
                self._store.delete(f"{self._series}/{self._load - 1}/")
            return json.loads(wait_for(f"{folder}/all"))
        except jax.errors.JaxRuntimeError as error:
            raise UnavailableError(self._explain(folder, error)) from error

    def _explain(self, folder: str, error: Exception) -> str:
        if not str(error).startswith("DEADLINE_EXCEEDED"):
            return f"JAX's coordination service failed: {str(error).splitlines()[0]}"
        came = dict(self._store.list(folder))
        absent = (rank for rank in range(len(self._indices)) if f"{folder}/{rank}" not in came)
        return (
            f"{self.name(next(absent, 0))} did not take part in the load within "
            f"{self.timeout:g} s; each process that has a device in the shardings must make the "
            "same call, or pass share=False, and group_timeout= sets how long they wait"
        )


class _ThroughDevices(_Processes):
    """For a TPU pod, whose processes can run without a coordination service."""

    def __init__(
        self, indices: tuple[int, ...], timeout: float, devices: Collection[jax.Device]
    ) -> None:
        super().__init__(indices, timeout)
        self._mesh = Mesh(np.array(sorted(devices, key=lambda device: device.id)), ("all",))

    def all_gather(self, mine: str) -> list[str]:
        return gather_by_adding(mine, self.rank, len(self._indices), self._add_up)

    def _add_up(self, values: np.ndarray) -> np.ndarray:
        # Few lengths, so that few programs are compiled.
        row = np.zeros((1, max(4096, 1 << len(values).bit_length())), values.dtype)
        row[0, : len(values)] = values
        whole = NamedSharding(self._mesh, PartitionSpec())
        with jax.set_mesh(self._mesh):
            rows = jax.make_array_from_callback(
                (self._mesh.size, row.size),
                NamedSharding(self._mesh, PartitionSpec("all")),
                lambda _: row,
            )
            result = jax.jit(_largest, out_shardings=whole)(rows)
        return np.asarray(result.addressable_data(0))[: len(values)]


def _largest(rows: jax.Array) -> jax.Array:
    """Only one process has a value in each column, but each of its devices repeats that."""
    return rows.max(axis=0)


def processes_of(devices: Collection[jax.Device], timeout: float) -> Ranks | None:
    """None for a process that loads alone."""
    indices = tuple(sorted({device.process_index for device in devices}))
    if len(indices) < 2 or jax.process_index() not in indices:
        return None
    if jax.distributed.is_initialized():
        return _ThroughService(indices, timeout)
    return _ThroughDevices(indices, timeout, devices)
