"""Steps for `headrace.Compose`. Each does what torchvision's or timm's does to a Pillow image.

A size is a square's side, or height and width. An amount is a number, a lower and an upper bound
to draw between, or an `Amount`. A fill is a level, or red, green and blue. An interpolation is
"nearest", "bilinear" or "bicubic", and for resizing also "lanczos", "box" or "hamming". A border is
"constant", "edge", "reflect" or "symmetric".
"""

from collections.abc import Sequence
from typing import Any

from headrace._errors import UsageError
from headrace._images.step import Amount, AmountLike, Step, as_amount

Size = int | Sequence[int]
Fill = int | Sequence[int]
Bounds = Sequence[float]


def _repeated(value: Any, count: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, list | tuple) else (value,)
    return values * (count // len(values)) if len(values) in (1, count / 2) else values


def _padding(border: str, fill: Fill) -> tuple[Any, ...]:
    return border, _repeated(fill, 3)


def _sampling(interpolation: str, fill: Fill | None) -> tuple[Any, ...]:
    return interpolation, None if fill is None else _repeated(fill, 3)


def normal(mean: float, deviation: float) -> Amount:
    """A normal distribution. Use its `clamped` to keep it within a step's range."""
    return Amount("normal", mean, deviation)


def one_of(amounts: Sequence[AmountLike], weights: Sequence[float] = ()) -> Amount:
    """One of these for each image; without `weights`, each is as likely as the others."""
    return Amount("one_of", [as_amount(each) for each in amounts], list(weights))


def resize(size: Size, interpolation: str = "bilinear") -> Step:
    """To exactly this size, antialiased."""
    return Step("resize", _repeated(size, 2), interpolation)


def resize_within(
    shorter: int | None, longer: int | None = None, interpolation: str = "bilinear"
) -> Step:
    """Keeps the shape: the shorter side becomes `shorter`, or less to keep within `longer`."""
    return Step("resize_within", shorter, longer, interpolation)


def random_resized_crop(
    size: Size,
    scale: Bounds = (0.08, 1.0),
    ratio: Bounds = (3 / 4, 4 / 3),
    interpolation: str = "bilinear",
) -> Step:
    """Crops a share `scale` of the area, with a width / height of `ratio`, and resizes it."""
    return Step("random_resized_crop", _repeated(size, 2), scale, ratio, interpolation)


def center_crop(size: Size, *, border: str = "constant", fill: Fill = 0) -> Step:
    """Pads an image that is too small."""
    return Step("center_crop", _repeated(size, 2), _padding(border, fill))


def random_crop(
    size: Size,
    margins: int | Sequence[int] = 0,
    *,
    pad_if_needed: bool = False,
    border: str = "constant",
    fill: Fill = 0,
) -> Step:
    """Pads as `pad` does, then crops. An image that is too small needs `pad_if_needed`."""
    sides = _repeated(size, 2)
    return Step("random_crop", sides, _repeated(margins, 4), pad_if_needed, _padding(border, fill))


def pad(margins: int | Sequence[int], *, border: str = "constant", fill: Fill = 0) -> Step:
    """One margin, two for x and y, or left, top, right and bottom. A negative one crops."""
    return Step("pad", _repeated(margins, 4), _padding(border, fill))


def horizontal_flip(p: float = 0.5) -> Step:
    return Step("horizontal_flip", p)


def vertical_flip(p: float = 0.5) -> Step:
    return Step("vertical_flip", p)


def rotate(
    degrees: AmountLike,
    interpolation: str = "nearest",
    fill: Fill | None = None,
    *,
    expand: bool = False,
    center: Bounds | None = None,
) -> Step:
    """Anticlockwise, about the pixel `center`. With `expand` the image grows to hold it all."""
    return Step("rotate", as_amount(degrees), _sampling(interpolation, fill), expand, center)


def shear(
    axis: str, slope: AmountLike, interpolation: str = "nearest", fill: Fill | None = None
) -> Step:
    """Moves each line back along "x" or "y", by `slope` times its distance from the first."""
    return Step("shear", axis, as_amount(slope), _sampling(interpolation, fill))


def translate(
    axis: str,
    distance: AmountLike,
    interpolation: str = "nearest",
    fill: Fill | None = None,
    *,
    relative: bool = False,
    whole: bool = False,
) -> Step:
    """Along "x" or "y", in pixels or if `relative` in sides. `whole` drops a pixel's fraction."""
    sampling = _sampling(interpolation, fill)
    return Step("translate", axis, as_amount(distance), relative, whole, sampling)


def affine(
    degrees: AmountLike = 0,
    shift: tuple[AmountLike, AmountLike] = (0, 0),
    scale: AmountLike = 1,
    shear: tuple[AmountLike, AmountLike] = (0, 0),
    interpolation: str = "nearest",
    fill: Fill | None = None,
    *,
    center: Bounds | None = None,
) -> Step:
    """Clockwise. `shift` is in sides and `shear` in degrees, each with an amount for x and y."""
    shifts, shears = ([as_amount(each) for each in pair] for pair in (shift, shear))
    sampling = _sampling(interpolation, fill)
    return Step("affine", as_amount(degrees), shifts, as_amount(scale), shears, sampling, center)


def brightness(factor: AmountLike) -> Step:
    """0 gives black, and 1 changes nothing."""
    return Step("brightness", as_amount(factor))


def contrast(factor: AmountLike) -> Step:
    """0 gives the mean grey, and 1 changes nothing."""
    return Step("contrast", as_amount(factor))


def saturation(factor: AmountLike) -> Step:
    """0 gives grey, and 1 changes nothing."""
    return Step("saturation", as_amount(factor))


def sharpness(factor: AmountLike) -> Step:
    """0 blurs a little, and 1 changes nothing."""
    return Step("sharpness", as_amount(factor))


def hue(turn: AmountLike) -> Step:
    """By -0.5 to 0.5 of the colour circle."""
    return Step("hue", as_amount(turn))


def grayscale() -> Step:
    """Keeps three channels."""
    return saturation(0)


def invert() -> Step:
    return solarize(0)


def posterize(bits: AmountLike) -> Step:
    """Keeps this many of each level's 8 bits."""
    return Step("posterize", as_amount(bits))


def solarize(threshold: AmountLike = 128) -> Step:
    """Inverts the levels from `threshold` up."""
    return Step("solarize", as_amount(threshold))


def solarize_add(levels: AmountLike) -> Step:
    """Adds to the levels below 128."""
    return Step("solarize_add", as_amount(levels))


def autocontrast() -> Step:
    """Stretches each channel from 0 to 255."""
    return Step("autocontrast")


def equalize() -> Step:
    """Flattens each channel's histogram."""
    return Step("equalize")


def gaussian_blur(kernel: Size, sigma: AmountLike = (0.1, 2.0)) -> Step:
    """torchvision's, with a kernel of odd sides."""
    return Step("gaussian_blur", _repeated(kernel, 2), as_amount(sigma))


def box_blur(sigma: AmountLike) -> Step:
    """Pillow's ImageFilter.GaussianBlur, which is three box blurs."""
    return Step("box_blur", as_amount(sigma))


def erase(
    scale: Bounds = (0.02, 0.33),
    ratio: Bounds = (0.3, 3.3),
    value: float | Sequence[float] = 0,
    noise: float | Sequence[float] = 0,
    *,
    per_pixel: bool = True,
    count: AmountLike = 1,
) -> Step:
    """Overwrites `count` rectangles of the normalised output, so it must come last.

    Together they take a share `scale` of the area, and `ratio` is height / width. They get `value`
    plus `noise` times a normal draw: one for each pixel, or else for each rectangle.
    """
    eraser = _repeated(value, 3), _repeated(noise, 3), per_pixel
    return Step("erase", scale, ratio, eraser, as_amount(count))


def _only_steps(steps: Step | Sequence[Step]) -> list[Step]:
    steps = list(steps) if isinstance(steps, Sequence) else [steps]
    if others := [type(each).__name__ for each in steps if not isinstance(each, Step)]:
        raise UsageError(f"a {others[0]} cannot be part of a step; put it in hr.Compose itself")
    return steps


def random_apply(steps: Step | Sequence[Step], p: float = 0.5) -> Step:
    """All of `steps` with the chance `p`, or none."""
    return Step("random_apply", _only_steps(steps), p)


def random_choice(
    steps: Sequence[Step], weights: Sequence[float] = (), *, count: int = 1, replace: bool = True
) -> Step:
    """Draws `count` of the steps, and runs them in that order."""
    return Step("random_choice", _only_steps(steps), list(weights), count, replace)


def random_order(steps: Sequence[Step]) -> Step:
    """Colour jitter is this of `brightness`, `contrast`, `saturation` and `hue`."""
    return random_choice(steps, count=len(steps), replace=False)
