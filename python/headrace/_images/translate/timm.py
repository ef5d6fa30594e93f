"""The rules for timm's transforms. Only this module knows its private names."""

import functools
import math
from collections.abc import Callable
from typing import Any

from headrace import steps
from headrace._images.step import Amount, Step, as_amount
from headrace._images.translate import torchvision
from headrace._images.translate.rules import (
    Erasure,
    Form,
    Nested,
    Rule,
    fill_levels,
    in_turn,
    interpolation_name,
    require,
    resizing,
    triple,
)


def _for_each(interpolation: Any, make: Callable[[Any], Step]) -> Step:
    """timm takes a list of interpolations to choose from."""
    if isinstance(interpolation, list | tuple):
        return steps.random_choice([make(each) for each in interpolation])
    return make(interpolation)


def random_resized_crop(form: Form, size: Any, scale: Any, ratio: Any, interpolation: Any) -> Step:
    return _for_each(
        interpolation,
        lambda mode: steps.random_resized_crop(size, scale, ratio, resizing(form, mode)),
    )


def resize_keep_ratio(
    form: Form,
    size: Any,
    longest: float,
    interpolation: Any,
    random_scale_prob: float,
    random_scale_range: Any,
    random_scale_area: bool,
    random_aspect_prob: float,
    random_aspect_range: Any,
) -> Step:
    scale = steps.one_of([random_scale_range, 1], [random_scale_prob, 1 - random_scale_prob])
    logs = [math.log(bound) for bound in random_aspect_range]
    aspect = steps.one_of([logs, 0], [random_aspect_prob, 1 - random_aspect_prob])
    rest = scale, bool(random_scale_area), aspect
    return _for_each(
        interpolation,
        lambda mode: Step("resize_keep_ratio", size, longest, resizing(form, mode), *rest),
    )


def center_crop_or_pad(form: Form, size: Any, fill: Any, padding_mode: str) -> Step:
    return steps.center_crop(size, border=padding_mode, fill=fill_levels(form, fill) or 0)


def random_crop_or_pad(form: Form, size: Any, fill: Any, padding_mode: str) -> Step:
    return torchvision.random_crop_v2(form, size, None, True, fill, padding_mode)


def trim_border(form: Form, border_size: int) -> Step:
    return steps.pad(-border_size)


def to_tensor(form: Form, dtype: Any) -> Form:
    return torchvision.pil_to_tensor(form).converted(dtype, scale=False)


def random_erasing(
    form: Form,
    probability: float,
    min_area: float,
    max_area: float,
    log_aspect_ratio: Any,
    min_count: int,
    max_count: int,
    rand_color: bool,
    per_pixel: bool,
    num_splits: int,
    mode: str,
    device: Any,
) -> Form:
    ratio = [math.exp(bound) for bound in log_aspect_ratio]
    noise = triple(int(per_pixel or rand_color))
    count = steps.one_of(range(min_count, max_count + 1))
    scale = min_area, max_area
    return form.erased(Erasure(probability, scale, ratio, triple(0), noise, bool(per_pixel), count))


def _own_name(function: Any) -> str:
    require(getattr(function, "__module__", None) == "timm.data.auto_augment")
    return function.__name__


def _signed(amount: Amount) -> Amount:
    return steps.one_of([amount, amount.scaled(-1)])


def _argument(level_fn: Any, share: Amount, hparams: dict[str, Any]) -> Amount:
    """What `level_fn` makes of a magnitude, given as a share of 10."""
    bounds = {"min_val": 0.0, "max_val": 1.0}
    if isinstance(level_fn, functools.partial):
        require(not level_fn.args and level_fn.keywords.keys() <= bounds.keys())
        bounds |= level_fn.keywords
        level_fn = level_fn.func
    low, high = bounds.values()
    bits = share.scaled(4).truncated()
    threshold = share.scaled(256).truncated().clamped(0, 256)
    known: dict[str, Callable[[], Amount]] = {
        "rotate": lambda: _signed(share.scaled(30)),
        "shear": lambda: _signed(share.scaled(0.3)),
        "translate_abs": lambda: _signed(share.scaled(hparams["translate_const"])),
        "translate_rel": lambda: _signed(share.scaled(hparams.get("translate_pct", 0.45))),
        "enhance": lambda: share.scaled(1.8, 0.1),
        "enhance_increasing": lambda: _signed(share).scaled(0.9, 1).clamped(0.1, math.inf),
        "minmax": lambda: share.scaled(high - low, low).clamped(low, high),
        "posterize": lambda: bits,
        "posterize_increasing": lambda: bits.scaled(-1, 4),
        "posterize_original": lambda: bits.scaled(1, 4),
        "solarize": lambda: threshold,
        "solarize_increasing": lambda: threshold.scaled(-1, 256),
        "solarize_add": lambda: share.scaled(110).truncated().clamped(0, 128),
    }
    name = _own_name(level_fn).removeprefix("_").removesuffix("_level_to_arg")
    require(name in known)
    return known[name]()


_WITHOUT_ARGUMENT = {
    "auto_contrast": steps.autocontrast,
    "equalize": steps.equalize,
    "invert": steps.invert,
}
_OF_COLOR: dict[str, Callable[[Amount], Step]] = {
    "brightness": steps.brightness,
    "color": steps.saturation,
    "contrast": steps.contrast,
    "sharpness": steps.sharpness,
    "solarize": steps.solarize,
    "solarize_add": steps.solarize_add,
    "posterize": lambda bits: steps.posterize(bits.clamped(0, 8)),
    "desaturate": lambda share: steps.saturation(share.scaled(-1, 1).clamped(0, 1)),
    "gaussian_blur": steps.box_blur,
    "gaussian_blur_rand": lambda share: steps.box_blur(
        Amount("uniform", as_amount(0.1), share.scaled(2))
    ),
}


def _affine(name: str, amount: Amount, fill: Any, mode: Any) -> Step:
    sampling = interpolation_name(mode), fill
    if name == "rotate":
        return steps.rotate(amount, *sampling)
    if name in ("shear_x", "shear_y"):
        return steps.shear(name[-1], amount, *sampling)
    require(name in [f"translate_{axis}_{unit}" for axis in "xy" for unit in ("abs", "rel")])
    return steps.translate(name[-5], amount.scaled(-1), *sampling, relative=name.endswith("rel"))


def augment_op(
    form: Form,
    name: str,
    aug_fn: Any,
    level_fn: Any,
    prob: float,
    magnitude: float,
    magnitude_std: float,
    magnitude_max: float | None,
    hparams: dict[str, Any],
    kwargs: dict[str, Any],
) -> Step:
    require(not form.is_tensor and kwargs.keys() == {"fillcolor", "resample"})
    action = _own_name(aug_fn)
    if action in _WITHOUT_ARGUMENT:
        return steps.random_apply(_WITHOUT_ARGUMENT[action](), prob)
    if magnitude_std == math.inf:
        level = as_amount((0, magnitude))
    else:
        level = steps.normal(magnitude, max(magnitude_std, 0))
    amount = _argument(level_fn, level.clamped(0, magnitude_max or 10).scaled(0.1), hparams)
    if action in _OF_COLOR:
        return steps.random_apply(_OF_COLOR[action](amount), prob)
    require(isinstance(kwargs["fillcolor"], tuple))  # To Pillow, a number is a packed colour.
    make = functools.partial(_affine, action, amount, fill_levels(form, kwargs["fillcolor"]))
    return steps.random_apply(_for_each(kwargs["resample"], make), prob)


def rand_augment(form: Form, ops: Any, num_layers: int, choice_weights: Any) -> Nested:
    replace = choice_weights is None
    weights = () if replace else choice_weights
    return Nested(
        ops, lambda parts: steps.random_choice(parts, weights, count=num_layers, replace=replace)
    )


def auto_augment(form: Form, policy: Any) -> Nested:
    def combine(parts: list[Step]) -> Step:
        rest = iter(parts)
        return steps.random_choice([in_turn([next(rest) for _ in ops]) for ops in policy])

    return Nested([op for ops in policy for op in ops], combine)


RULES: dict[str, Rule] = {
    "timm.data.auto_augment.AugmentOp": augment_op,
    "timm.data.auto_augment.AutoAugment": auto_augment,
    "timm.data.auto_augment.RandAugment": rand_augment,
    "timm.data.random_erasing.RandomErasing": random_erasing,
    "timm.data.transforms.CenterCropOrPad": center_crop_or_pad,
    "timm.data.transforms.MaybePILToTensor": torchvision.maybe_pil_to_tensor,
    "timm.data.transforms.MaybeToTensor": torchvision.maybe_to_tensor,
    "timm.data.transforms.RandomCropOrPad": random_crop_or_pad,
    "timm.data.transforms.RandomResizedCropAndInterpolation": random_resized_crop,
    "timm.data.transforms.ResizeKeepRatio": resize_keep_ratio,
    "timm.data.transforms.ToTensor": to_tensor,
    "timm.data.transforms.TrimBorder": trim_border,
}
