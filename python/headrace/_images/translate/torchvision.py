"""The rules for torchvision's transforms, v1 and v2. Only this module knows its private names."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from headrace import steps
from headrace._images.step import Amount, Step
from headrace._images.translate.rules import (
    Erasure,
    Form,
    Nested,
    Rule,
    fill_levels,
    in_turn,
    interpolation_name,
    on_floats,
    require,
    resizing,
    triple,
)

# Containers.


def compose(form: Form, transforms: Any) -> Nested:
    return Nested(list(transforms))


def random_apply(form: Form, transforms: Any, p: float) -> Nested:
    return Nested(list(transforms), lambda parts: steps.random_apply(parts, p))


def random_choice(form: Form, transforms: Any, p: Any) -> Nested:
    return Nested(list(transforms), lambda parts: steps.random_choice(parts, p or ()))


def random_order(form: Form, transforms: Any) -> Nested:
    return Nested(list(transforms), steps.random_order)


# Types.


def unchanged(form: Form) -> Form:
    return form


def pil_to_tensor(form: Form) -> Form:
    require(not form.is_tensor)
    return form.changed(kind="tensor")


def to_tensor(form: Form) -> Form:
    return pil_to_tensor(form).converted("float32", scale=True)


def maybe_pil_to_tensor(form: Form) -> Form:
    return form if form.is_tensor else pil_to_tensor(form)


def maybe_to_tensor(form: Form) -> Form:
    return form if form.is_tensor else to_tensor(form)


def to_image(form: Form) -> Form:
    return form.changed(kind="image")


def to_pure_tensor(form: Form) -> Form:
    return form.changed(kind="tensor") if form.is_tensor else form


def to_pil_image(form: Form, mode: Any) -> Form:
    require(form.is_tensor and form.is_levels and not form.erasures and mode in (None, "RGB"))
    return Form()


def convert_image_dtype(form: Form, dtype: Any) -> Form:
    return form.converted(dtype, scale=True)


def to_dtype(form: Form, dtype: Any, scale: bool) -> Form:
    require(not isinstance(dtype, dict))
    if not form.is_tensor:
        return form.changed(expects_tensor=form.expects_tensor or dtype.is_floating_point)
    return form.converted(dtype, scale)


def normalize(form: Form, mean: Any, std: Any, inplace: bool) -> Form:
    return form.normalized(triple(mean), triple(std))


def random_erasing(
    form: Form, p: float, scale: Any, ratio: Any, value: Any, inplace: bool, log_ratio: Any = None
) -> Form:
    noisy = value is None or isinstance(value, str)
    ratio = _ratio_in_use(ratio, log_ratio)
    return form.erased(Erasure(p, scale, ratio, triple(0 if noisy else value), triple(int(noisy))))


# Size and place.


def _ratio_in_use(ratio: Any, log_ratio: Any) -> Any:
    """v2 takes the logarithms once, and so misses a later change."""
    if log_ratio is not None:
        pairs = zip(ratio, log_ratio.exp().tolist(), strict=True)
        require(all(math.isclose(given, used, rel_tol=1e-5) for given, used in pairs))
    return ratio


@on_floats
def resize(
    form: Form, self: Any, size: Any, interpolation: Any, max_size: Any, antialias: Any
) -> Step:
    name = resizing(form, interpolation, antialias, self)
    sides = list(size) if isinstance(size, Sequence) else [size]
    if len(sides) == 2:
        require(max_size is None)
        return steps.resize(sides, name)
    require(None in (sides[0], max_size) or max_size > sides[0])
    return steps.resize_within(sides[0], max_size, name)


@on_floats
def random_resized_crop(
    form: Form,
    self: Any,
    size: Any,
    scale: Any,
    ratio: Any,
    interpolation: Any,
    antialias: Any,
    log_ratio: Any = None,
) -> Step:
    name = resizing(form, interpolation, antialias, self)
    return steps.random_resized_crop(size, scale, _ratio_in_use(ratio, log_ratio), name)


@on_floats
def center_crop(form: Form, size: Any) -> Step:
    require(not any(form.mean))  # It pads with zeros, which must be black.
    return steps.center_crop(size)


def pad(form: Form, padding: Any, fill: Any, padding_mode: str) -> Step:
    return steps.pad(padding, border=padding_mode, fill=fill_levels(form, fill) or 0)


def random_crop_v1(
    form: Form, size: Any, padding: Any, pad_if_needed: bool, fill: Any, padding_mode: str
) -> list[Step]:
    crop = random_crop_v2(form, size, None, pad_if_needed, fill, padding_mode)
    return [pad(form, padding or 0, fill, padding_mode), crop]


def random_crop_v2(
    form: Form, size: Any, padding: Any, pad_if_needed: bool, fill: Any, padding_mode: str
) -> Step:
    left, right, top, bottom = padding or (0, 0, 0, 0)
    return steps.random_crop(
        size,
        (left, top, right, bottom),
        pad_if_needed=bool(pad_if_needed),
        border=padding_mode,
        fill=fill_levels(form, fill) or 0,
    )


@on_floats
def horizontal_flip(form: Form, p: float) -> Step:
    return steps.horizontal_flip(p)


@on_floats
def vertical_flip(form: Form, p: float) -> Step:
    return steps.vertical_flip(p)


def _sampling(form: Form, interpolation: Any, fill: Any) -> tuple[str, Any]:
    name = interpolation_name(interpolation)
    require(not form.is_tensor or name in ("nearest", "bilinear"))
    return name, fill_levels(form, fill)


def random_rotation(
    form: Form, degrees: Any, interpolation: Any, expand: bool, center: Any, fill: Any
) -> Step:
    require(not (expand and form.is_tensor))
    sampling = _sampling(form, interpolation, fill)
    return steps.rotate(degrees, *sampling, expand=bool(expand), center=center)


def random_affine(
    form: Form,
    degrees: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any,
    fill: Any,
    center: Any,
) -> Step:
    x, y = translate or (0, 0)
    shears = (shear[:2], shear[2:] or 0) if shear else (0, 0)
    sampling = _sampling(form, interpolation, fill)
    return steps.affine(degrees, ((-x, x), (-y, y)), scale or 1, shears, *sampling, center=center)


def classification_preset(
    form: Form,
    crop_size: Any,
    resize_size: Any,
    mean: Any,
    std: Any,
    interpolation: Any,
    antialias: Any,
) -> tuple[list[Step], Form]:
    made = [
        resize(form, None, resize_size, interpolation, None, antialias),
        center_crop(form, crop_size),
    ]
    floats = maybe_pil_to_tensor(form).converted("float32", scale=True)
    return made, floats.normalized(triple(mean), triple(std))


# Colour.


def color_jitter(form: Form, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> Any:
    makers = (steps.brightness, steps.contrast, steps.saturation, steps.hue)
    pairs = zip(makers, (brightness, contrast, saturation, hue), strict=True)
    parts = [make(bounds) for make, bounds in pairs if bounds is not None]
    return steps.random_order(parts) if parts else []


def grayscale(form: Form, num_output_channels: int) -> Step:
    require(num_output_channels == 3)
    return steps.grayscale()


def gaussian_blur(form: Form, kernel_size: Any, sigma: Any) -> Step:
    return steps.gaussian_blur(list(kernel_size)[::-1], sigma)


def random_posterize(form: Form, bits: int, p: float) -> Step:
    return steps.random_apply(steps.posterize(bits), p)


def random_solarize(form: Form, threshold: float, p: float) -> Step:
    return steps.random_apply(steps.solarize(threshold), p)


def random_adjust_sharpness(form: Form, sharpness_factor: float, p: float) -> Step:
    return steps.random_apply(steps.sharpness(sharpness_factor), p)


def _sometimes(make: Callable[[], Step]) -> Rule:
    return lambda form, p: steps.random_apply(make(), p)


# The policies. Their magnitudes are read from the object's own tables.

_ENHANCERS = {
    "Brightness": steps.brightness,
    "Color": steps.saturation,
    "Contrast": steps.contrast,
    "Sharpness": steps.sharpness,
}
_WITHOUT_MAGNITUDE: dict[str, Callable[[], Step]] = {
    "Identity": lambda: in_turn([]),
    "AutoContrast": steps.autocontrast,
    "Equalize": steps.equalize,
    "Invert": steps.invert,
}


class _Policy:
    """The operations of one of the AutoAugment family."""

    def __init__(self, owner: Any, bins: int, sampling: tuple[str, Any]) -> None:
        self._owner = owner
        self._bins = bins
        self._sampling = sampling
        self._is_v2 = hasattr(owner, "_AUGMENTATION_SPACE")
        self.space = self._space(1)
        self._doubled = self._space(2)

    def _space(self, side: int) -> dict[str, tuple[Any, bool]]:
        """Each operation's magnitudes for a square image, and whether they take a random sign."""
        if self._is_v2:
            table = self._owner._AUGMENTATION_SPACE.items()
            return {name: (make(self._bins, side, side), signed) for name, (make, signed) in table}
        if type(self._owner).__name__ == "TrivialAugmentWide":
            return self._owner._augmentation_space(self._bins)
        return self._owner._augmentation_space(self._bins, (side, side))

    def step(self, name: str, index: int | None) -> Step:
        """With the magnitude at `index`, or else with any."""
        if name in _WITHOUT_MAGNITUDE:
            return _WITHOUT_MAGNITUDE[name]()
        magnitudes, signed = self.space[name]
        require(index is None or -self._bins <= index < self._bins)
        values = magnitudes.tolist() if index is None else [magnitudes[index].item()]
        amount: Amount = steps.one_of(values + ([-each for each in values] if signed else []))
        if name in _ENHANCERS:
            return _ENHANCERS[name](amount.scaled(1, 1))
        if name in ("ShearX", "ShearY"):
            return steps.shear(name[-1].lower(), amount, *self._sampling)
        if name in ("TranslateX", "TranslateY"):
            relative = not magnitudes.equal(self._doubled[name][0])
            axis = name[-1].lower()
            return steps.translate(axis, amount, *self._sampling, relative=relative, whole=True)
        if name == "Rotate":
            return steps.rotate(amount, *self._sampling)
        if name == "Solarize":
            return steps.solarize(amount.scaled(255) if self._is_v2 else amount)
        require(name == "Posterize")
        return steps.posterize(amount)


def auto_augment(
    form: Form, self: Any, policy: Any, policies: Any, interpolation: Any, fill: Any
) -> Step:
    known = _Policy(self, 10, _sampling(form, interpolation, fill))
    return steps.random_choice(
        [
            in_turn([steps.random_apply(known.step(name, index), p) for name, p, index in pair])
            for pair in policies
        ]
    )


def rand_augment(
    form: Form,
    self: Any,
    num_ops: int,
    magnitude: int,
    num_magnitude_bins: int,
    interpolation: Any,
    fill: Any,
) -> Step:
    known = _Policy(self, num_magnitude_bins, _sampling(form, interpolation, fill))
    return steps.random_choice([known.step(name, magnitude) for name in known.space], count=num_ops)


def trivial_augment(
    form: Form, self: Any, num_magnitude_bins: int, interpolation: Any, fill: Any
) -> Step:
    known = _Policy(self, num_magnitude_bins, _sampling(form, interpolation, fill))
    return steps.random_choice([known.step(name, None) for name in known.space])


# By the module that holds them in v2.
_SHARED: dict[str, dict[str, Rule]] = {
    "_container": {
        "Compose": compose,
        "RandomApply": random_apply,
        "RandomChoice": random_choice,
        "RandomOrder": random_order,
    },
    "_geometry": {
        "CenterCrop": center_crop,
        "Pad": pad,
        "RandomAffine": random_affine,
        "RandomHorizontalFlip": horizontal_flip,
        "RandomResizedCrop": random_resized_crop,
        "RandomRotation": random_rotation,
        "RandomVerticalFlip": vertical_flip,
        "Resize": resize,
    },
    "_color": {
        "ColorJitter": color_jitter,
        "Grayscale": grayscale,
        "RandomAdjustSharpness": random_adjust_sharpness,
        "RandomAutocontrast": _sometimes(steps.autocontrast),
        "RandomEqualize": _sometimes(steps.equalize),
        "RandomGrayscale": _sometimes(steps.grayscale),
        "RandomInvert": _sometimes(steps.invert),
        "RandomPosterize": random_posterize,
        "RandomSolarize": random_solarize,
    },
    "_misc": {
        "ConvertImageDtype": convert_image_dtype,
        "GaussianBlur": gaussian_blur,
        "Normalize": normalize,
    },
    "_augment": {"RandomErasing": random_erasing},
    "_type_conversion": {"ToPILImage": to_pil_image},
    "_auto_augment": {
        "AutoAugment": auto_augment,
        "RandAugment": rand_augment,
        "TrivialAugmentWide": trivial_augment,
    },
}
_OWN: dict[str, Rule] = {
    "transforms.PILToTensor": pil_to_tensor,
    "transforms.RandomCrop": random_crop_v1,
    "transforms.ToTensor": to_tensor,
    "v2._color.RGB": unchanged,
    "v2._deprecated.ToTensor": maybe_to_tensor,
    "v2._geometry.RandomCrop": random_crop_v2,
    "v2._misc.Identity": unchanged,
    "v2._misc.ToDtype": to_dtype,
    "v2._type_conversion.PILToTensor": maybe_pil_to_tensor,
    "v2._type_conversion.ToImage": to_image,
    "v2._type_conversion.ToPureTensor": to_pure_tensor,
    "_presets.ImageClassification": classification_preset,
}

RULES: dict[str, Rule] = {
    "torch.nn.modules.container.Sequential": compose,
    "torch.nn.modules.linear.Identity": unchanged,
    **{f"torchvision.transforms.{name}": rule for name, rule in _OWN.items()},
    **{
        f"torchvision.transforms.{where}.{name}": rule
        for module, rules in _SHARED.items()
        for where in (f"v2.{module}", "autoaugment" if module == "_auto_augment" else "transforms")
        for name, rule in rules.items()
    },
}
