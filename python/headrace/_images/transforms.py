"""What turns an encoded image into a row of a batch."""

import dataclasses
import operator
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._errors import UsageError, needs_extra


@contextmanager
def checking_types(what: str, settings: dict[str, Any]) -> Iterator[None]:
    """Words the core's refusal of an argument's type or range for the user."""
    try:
        yield
    except TypeError:
        given = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        raise UsageError(f"{what}: a value has the wrong type or sign among {given}") from None


class Crop(NamedTuple):
    """The pixels that a training transform takes, and whether it mirrors them."""

    left: int
    top: int
    width: int
    height: int
    flip: bool


@dataclasses.dataclass(frozen=True)
class Transform:
    """The settings that both transforms have."""

    size: int | tuple[int, int] = 224
    """A square's side, or height and width."""
    _: dataclasses.KW_ONLY
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    dtype: str = "float32"
    """One of float32, bfloat16 and uint8, which is not normalised."""
    layout: str = "NCHW"
    exif_orientation: bool = False
    scaled_decode: bool = False
    """Decodes large JPEGs at a fraction of their size: faster, but less like torchvision."""
    max_pixels: int = 1 << 27

    def __post_init__(self) -> None:
        # np.float32 and torch.float32 name a type as well as "float32" does.
        name = getattr(self.dtype, "__name__", None) or str(self.dtype).removeprefix("torch.")
        object.__setattr__(self, "dtype", name)
        self._native()

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of one image."""
        height, width = self._sides()
        return (3, height, width) if self.layout.upper() == "NCHW" else (height, width, 3)

    @property
    def image_bytes(self) -> int:
        return self._native().image_bytes

    def _sides(self) -> tuple[int, int]:
        if not isinstance(self.size, Sequence):
            return self.size, self.size
        if len(self.size) != 2:
            raise UsageError(f"size is {self.size!r}; give a number, or height and width")
        return self.size[0], self.size[1]

    def _native(self) -> _core.Transform:
        settings = dataclasses.asdict(self)
        with checking_types(type(self).__name__, settings):
            rest = {name: value for name, value in settings.items() if name != "size"}
            return _core.Transform(isinstance(self, TrainTransform), *self._sides(), **rest)

    def _numpy_type(self) -> np.dtype[Any]:
        if self.dtype != "bfloat16":
            return np.dtype(self.dtype)
        with needs_extra("bfloat16"):
            import ml_dtypes
        return np.dtype(ml_dtypes.bfloat16)

    def _as_images(self, memory: NDArray[np.uint8]) -> NDArray[Any]:
        return memory.view(self._numpy_type()).reshape(-1, *self.shape)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainTransform(Transform):
    """A random resized crop, by torchvision's rule, and a random horizontal flip."""

    scale: tuple[float, float] = (0.05, 1.0)
    ratio: tuple[float, float] = (0.75, 1.33)
    flip: float = 0.5

    def crop(self, width: int, height: int, *, seed: int, epoch: int, index: int) -> Crop:
        """What is taken from sample `index`, an image of this size."""
        if min(width, height) < 1:
            raise UsageError(f"an image of {width} x {height} pixels has no crop")
        return Crop(*self._native().crop(width, height, seed, epoch, operator.index(index)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalTransform(Transform):
    """Resizes the shorter side to `resize`, then crops the centre."""

    resize: int = 256


def native_transform(transform: Transform) -> _core.Transform:
    if not isinstance(transform, TrainTransform | EvalTransform):
        raise UsageError(
            f"transform is a {type(transform).__name__}; give headrace.TrainTransform or "
            "headrace.EvalTransform, and apply other transforms to the batches"
        )
    return transform._native()


def is_arrow(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def decode(
    encoded: Iterable[Any],
    transform: Transform = EvalTransform(),
    *,
    seed: int | None = None,
    epoch: int = 0,
    indices: Iterable[int] | None = None,
    threads: int | None = None,
) -> NDArray[Any]:
    """Decodes a list of bytes, or an Arrow binary array, into one batch.

    Image `i` is augmented as a loader with this `seed` augments sample `indices[i]` in `epoch`.
    Without a seed, every call draws new crops.
    """
    settings: dict[str, Any] = {
        "seed": secrets.randbits(64) if seed is None else seed,
        "epoch": epoch,
        "threads": threads or 0,
    }
    native = native_transform(transform)
    numbers = None if indices is None else [operator.index(index) for index in indices]
    files = None if is_arrow(encoded) else [_as_bytes(file) for file in encoded]
    with checking_types("decode", settings):
        if files is None:
            memory = _core.decode_arrow(encoded, native, indices=numbers, **settings)
        else:
            memory = _core.decode_bytes(files, native, indices=numbers, **settings)
    return transform._as_images(memory)


def _as_bytes(file: Any) -> bytes:
    try:
        return file if isinstance(file, bytes) else memoryview(file).tobytes()
    except TypeError:
        raise UsageError(
            f"decode takes a list of encoded files as bytes, not of {type(file).__name__}"
        ) from None
