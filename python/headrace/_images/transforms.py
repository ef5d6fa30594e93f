"""What turns an encoded image into a row of a batch."""

import dataclasses
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from headrace import _core
from headrace._errors import UsageError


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


def native_of(
    what: str, size: tuple[int, int], settings: dict[str, Any], random: bool = True
) -> _core.Transform:
    with checking_types(what, {"size": size} | settings):
        return _core.Transform(random, *size, **settings)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoding:
    """How a file becomes pixels."""

    exif_orientation: bool = False
    scaled_decode: bool = False
    max_pixels: int = 1 << 27

    def _decoding(self) -> "Decoding":
        return Decoding(**{name: getattr(self, name) for name in vars(Decoding())})


@dataclasses.dataclass(frozen=True)
class Transform(Decoding):
    """The settings that `TrainTransform` and `EvalTransform` share."""

    size: int | tuple[int, int] = 224
    _: dataclasses.KW_ONLY
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    dtype: str = "float32"
    layout: str = "NCHW"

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
        del settings["size"]
        random = isinstance(self, TrainTransform)
        return native_of(type(self).__name__, self._sides(), settings, random)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainTransform(Transform):
    """A random resized crop, by torchvision's rule, and a random horizontal flip.

    It resizes bilinearly with antialiasing, and gives `(level / 255 - mean) / std`.

    Attributes:
        size: A square's side, or height and width.
        scale: Bounds of the crop's share of the area. torchvision's default is (0.08, 1.0).
        ratio: Bounds of its width over its height. torchvision's default is (3/4, 4/3).
        flip: The chance of a mirror image.
        dtype: "float32", "bfloat16", or "uint8", which is not normalised. As a NumPy array,
            bfloat16 needs the extra of that name.
        layout: "NCHW" or "NHWC".
        exif_orientation: Turns the image upright first, as Pillow's `exif_transpose` does.
        scaled_decode: Decodes large JPEGs at 1/2, 1/4 or 1/8 of their size. That is faster, but
            no longer within one level of torchvision.
        max_pixels: An image that declares more is refused.
    """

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
    """Resizes the shorter side to `resize`, then crops the centre to `size`.

    The other settings are those of `TrainTransform`.
    """

    resize: int = 256


@dataclasses.dataclass(frozen=True)
class Compose(Decoding):
    """Steps in turn: those of `headrace.steps`, torchvision's, timm's, or functions of the image.

    Unless one of them makes a tensor, the result is normalised as `TrainTransform`'s is, with the
    same settings and defaults.
    """

    steps: Sequence[Any]
    _: dataclasses.KW_ONLY
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None
    dtype: str | None = None
    layout: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", _listed("Compose", self.steps))

    def _output(self) -> dict[str, Any]:
        names = ("mean", "std", "dtype")
        given = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        settings = TrainTransform(**given)
        return {name: getattr(settings, name) for name in names}


@dataclasses.dataclass(frozen=True)
class Views:
    """Several transforms of one decode, each with its own random choices.

    A batch's `images` is then a list, with an array for each.
    """

    views: Sequence[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "views", _listed("Views", self.views))
        if not self.views:
            raise UsageError("Views needs at least one transform")


def _listed(what: str, items: Any) -> tuple[Any, ...]:
    if not isinstance(items, list | tuple):
        raise UsageError(f"{what} takes a list, not a {type(items).__name__}")
    return tuple(items)


def is_arrow(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
