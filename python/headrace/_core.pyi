from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy
from numpy.typing import NDArray



def version() -> str: ...

def record_requests() -> None: ...

def take_requests() -> list[tuple[float, float, float, int, int]]: ...

class TensorInfo:
    """A stored tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str:
        """The name that torch and JAX use, such as 'bfloat16'."""

    @property
    def nbytes(self) -> int: ...

    @property
    def chunks(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        """The origin and shape of each stored piece."""

    def __repr__(self) -> str: ...

class Checkpoint:
    """A checkpoint's metadata, pinned to the versions of its files."""

    @property
    def url(self) -> str: ...

    @property
    def format(self) -> str:
        """'safetensors', 'dcp' or 'pt'."""

    @property
    def tensors(self) -> dict[str, TensorInfo]:
        """By flat name: the keys that lead to a tensor, joined with dots."""

    @property
    def value_names(self) -> list[str]:
        """The flat names of everything but tensors."""

    @property
    def paths(self) -> dict[str, tuple[str | int, ...]]:
        """The keys that lead to each tensor and plain value, by flat name."""

    @property
    def metadata(self) -> dict[str, str]:
        """The `__metadata__` of safetensors files."""

    def __repr__(self) -> str: ...

def open_checkpoint(url: str, storage_options: Mapping[str, str]) -> Checkpoint: ...

class LoadOptions:
    def __init__(self) -> None: ...

    @property
    def over_read_limit(self) -> float | None: ...

    @over_read_limit.setter
    def over_read_limit(self, arg: float | None) -> None: ...

    @property
    def read_size(self) -> int | None: ...

    @read_size.setter
    def read_size(self, arg: int | None) -> None: ...

    @property
    def requests_in_flight(self) -> int | None: ...

    @requests_in_flight.setter
    def requests_in_flight(self, arg: int | None) -> None: ...

    @property
    def memory_budget(self) -> int: ...

    @memory_budget.setter
    def memory_budget(self, arg: int, /) -> None: ...

def load_tensors(checkpoint: Checkpoint, targets: Sequence[tuple[str, Sequence[int], Sequence[int], int | None, Sequence[int]]], options: LoadOptions, host: tuple[str, int, int] | None, cluster: object | None, tiles: object | None) -> dict[str, int]: ...

def abandon_load(cause: str, host: tuple[str, int, int] | None, cluster: object | None) -> None: ...

def allocate(size: int) -> Annotated[NDArray[numpy.uint8], dict(shape=(None,))]:
    """
    Uninitialised bytes, aligned to 64 and on huge pages if there are many.
    """

def read_values(checkpoint: Checkpoint, names: Sequence[str], skip_unknown: bool, make_tensor: Callable) -> dict[str, Any]: ...

def read_value_archives(checkpoint: Checkpoint, names: Sequence[str]) -> list[bytes]: ...

def nest(checkpoint: Checkpoint, leaves: dict) -> object: ...

class Sources:
    """Row-major tensors to save. Address 0 means staged."""

    def __init__(self) -> None: ...

    def add(self, name: str, dtype: str, shape: Sequence[int], address: int) -> None: ...

    def stage_through(self, fill: Callable, address: int, size: int) -> None: ...

class Destination:
    def __init__(self, url: str, storage_options: Mapping[str, str], overwrite: bool, sync: bool) -> None: ...

    def check_dcp(self) -> None: ...

    def write_dcp(self, rank: int, archives: Sequence[bytes], sources: Sources) -> tuple[str, list[tuple[int, int]], list[tuple[int, int]]]: ...

    def publish_dcp(self, metadata: bytes, files: Sequence[str]) -> list[str]: ...

    def save_pickle(self, pickle: bytes, storages: Sources) -> None: ...

    def save_safetensors(self, sources: Sources, metadata: Mapping[str, str]) -> None: ...
