"""The published recipes that the key `transform` names, as torchvision's and timm's own objects."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torchvision.transforms import InterpolationMode, v2

import headrace as hr
from headrace.bench import worker
from headrace.bench.ingest import samples

BICUBIC = InterpolationMode.BICUBIC


def normalized(mean: Any = samples.MEAN, std: Any = samples.STD) -> list[Any]:
    """From a Pillow image or a uint8 tensor."""
    to_float = v2.ToDtype(torch.float32, scale=True)
    return [v2.PILToTensor(), to_float, v2.Normalize(mean, std, inplace=True)]


def crop_steps(name: str, size: int) -> list[Any]:
    if name == "train":
        return [v2.RandomResizedCrop(size, samples.SCALE, samples.RATIO), v2.RandomHorizontalFlip()]
    mode = BICUBIC if name == "eval-bicubic" else InterpolationMode.BILINEAR
    return [v2.Resize(samples.scaled(256, size), mode), v2.CenterCrop(size)]


def cropping(name: str) -> Callable[[int], Any]:
    return lambda size: v2.Compose([*crop_steps(name, size), *normalized()])


def resnet_v2(size: int) -> Any:
    return v2.Compose(
        [
            v2.RandomResizedCrop(samples.scaled(176, size)),
            v2.RandomHorizontalFlip(),
            v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
            *normalized(),
            v2.RandomErasing(0.1, inplace=True),
        ]
    )


def deit(size: int) -> Any:
    import timm.data

    return timm.data.create_transform(
        size,
        is_training=True,
        interpolation="bicubic",
        auto_augment="rand-m9-mstd0.5-inc1",
        re_prob=0.25,
        re_mode="pixel",
    )


def dinov2(size: int) -> Any:
    def view(side: int, scale: tuple[float, float], blur: float, solarize: float) -> Any:
        return v2.Compose(
            [
                v2.RandomResizedCrop(samples.scaled(side, size), scale, interpolation=BICUBIC),
                v2.RandomHorizontalFlip(),
                v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(9, (0.1, 2.0))], blur),
                *([v2.RandomSolarize(128, solarize)] if solarize else []),
                *normalized(),
            ]
        )

    distinct = {each: view(*each) for each in samples.DINOV2_VIEWS}
    return hr.Views([distinct[each] for each in samples.DINOV2_VIEWS])


def clip(size: int) -> Any:
    crop = v2.RandomResizedCrop(size, (0.9, 1.0), interpolation=BICUBIC)
    return v2.Compose([crop, *normalized(samples.CLIP_MEAN, samples.CLIP_STD)])


RECIPES: dict[str, Callable[[int], Any]] = {
    **{name: cropping(name) for name in ("train", "eval", "eval-bicubic")},
    "resnet-v2": resnet_v2,
    "deit": deit,
    "dinov2": dinov2,
    "clip": clip,
}
FASTER_ON_TENSORS = ("train", "eval", "eval-bicubic", "resnet-v2", "dinov2", "clip")
"""Than on Pillow images."""


@functools.cache
def make(name: str, size: int) -> Any:
    """`name` is a recipe's, or that of the user's function which returns a transform."""
    if name in RECIPES:
        return RECIPES[name](size)
    transform = worker.find(name)()
    if not all(map(callable, transform.views if isinstance(transform, hr.Views) else [transform])):
        raise hr.UsageError(
            f"{name} returns a {type(transform).__name__}, which Python cannot call on a Pillow "
            "image; return torchvision's or timm's transform, a function, or hr.Views of those"
        )
    return transform


def apply(transform: Any, image: Any) -> Any:
    """Runs the library's own code. Several views give a list."""
    if isinstance(transform, hr.Views):
        return [view(image) for view in transform.views]
    return transform(image)
