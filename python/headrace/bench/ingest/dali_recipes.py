"""The transforms in DALI's operators. Each takes encoded images, and returns a list of views.

Where DALI has only something close, such as its hue or its cubic filter, it may use that. `deit` is
missing, since DALI has neither bicubic affine steps nor timm's RandAugment.
"""

from collections.abc import Callable
from typing import Any

from nvidia.dali import fn, types
from nvidia.dali.auto_aug import trivial_augment

from headrace.bench.ingest import samples

CUBIC = types.INTERP_CUBIC
SHAPES = [3 / 4, 4 / 3]


def normalized(
    image: Any, size: int, flip: bool, mean: Any = samples.MEAN, std: Any = samples.STD
) -> Any:
    return fn.crop_mirror_normalize(
        image,
        crop=[size, size],
        mirror=fn.random.coin_flip() if flip else 0,
        mean=[255 * each for each in mean],
        std=[255 * each for each in std],
        dtype=types.FLOAT,
        output_layout="CHW",
    )


def decoded_crop(encoded: Any, size: int, scale: Any, ratio: Any = SHAPES, **resizing: Any) -> Any:
    crop = fn.decoders.image_random_crop(
        encoded, random_area=list(scale), random_aspect_ratio=list(ratio)
    )
    return fn.resize(crop, size=[size, size], **resizing)


def chance(p: float) -> Any:
    return fn.random.coin_flip(probability=p, dtype=types.BOOL)


def between(low: float, high: float) -> Any:
    return fn.random.uniform(range=[low, high])


def train(encoded: Any, size: int) -> list[Any]:
    return [normalized(decoded_crop(encoded, size, samples.SCALE, samples.RATIO), size, True)]


def evaluation(encoded: Any, size: int, **resizing: Any) -> list[Any]:
    shorter = samples.scaled(256, size)
    image = fn.resize(fn.decoders.image(encoded), resize_shorter=shorter, **resizing)
    return [normalized(image, size, False)]


def resnet_v2(encoded: Any, size: int) -> list[Any]:
    side = samples.scaled(176, size)
    image = trivial_augment.trivial_augment_wide(
        decoded_crop(encoded, side, (0.08, 1.0)), fill_value=0, interp_type=types.INTERP_LINEAR
    )
    image = normalized(image, side, True)
    if chance(0.1):
        # These sides give 2% to 33% of the area.
        shape = fn.random.uniform(range=[0.14, 0.58], shape=[2])
        corner = fn.random.uniform(range=[0, 1], shape=[2]) * (1 - shape)
        image = fn.erase(image, anchor=corner, shape=shape, axis_names="HW", normalized=True)
    return [image]


def dinov2_view(image: Any, side: int, scale: Any, blur: float, solarize: float) -> Any:
    image = fn.random_resized_crop(
        image, size=side, random_area=list(scale), random_aspect_ratio=SHAPES, interp_type=CUBIC
    )
    if chance(0.8):
        image = fn.color_twist(
            image,
            brightness=between(0.6, 1.4),
            contrast=between(0.6, 1.4),
            saturation=between(0.8, 1.2),
            hue=between(-36, 36),
        )
    if chance(0.2):
        # A saturation of 0 would leave the channels a level apart.
        image = fn.color_space_conversion(image, image_type=types.RGB, output_type=types.GRAY)
        image = fn.color_space_conversion(image, image_type=types.GRAY, output_type=types.RGB)
    if chance(blur):
        image = fn.gaussian_blur(image, window_size=9, sigma=between(0.1, 2))
    if solarize:  # noqa: SIM102 - DALI takes only the second for a branch of its own.
        if chance(solarize):
            high = list(range(128, 256))
            table = {"keys": list(range(256)), "values": [*range(128), *(255 - n for n in high)]}
            image = fn.reinterpret(fn.lookup_table(image, dtype=types.UINT8, **table), layout="HWC")
    return normalized(image, side, True)


def dinov2(encoded: Any, size: int) -> list[Any]:
    image = fn.decoders.image(encoded)
    return [
        dinov2_view(image, samples.scaled(side, size), scale, blur, solarize)
        for side, scale, blur, solarize in samples.DINOV2_VIEWS
    ]


def clip(encoded: Any, size: int) -> list[Any]:
    image = decoded_crop(encoded, size, (0.9, 1.0), interp_type=CUBIC)
    return [normalized(image, size, False, samples.CLIP_MEAN, samples.CLIP_STD)]


RECIPES: dict[str, Callable[[Any, int], list[Any]]] = {
    "train": train,
    "eval": evaluation,
    "eval-bicubic": lambda encoded, size: evaluation(encoded, size, interp_type=CUBIC),
    "resnet-v2": resnet_v2,
    "dinov2": dinov2,
    "clip": clip,
}
BRANCHING = ("resnet-v2", "dinov2")
"""These need DALI to turn `if` into operators."""
