"""Measures of a delivered image on which the steps of a recipe leave their trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np

LINES = 28
"""Of each image. So few are copied in a timed run, and an erased rectangle still crosses one."""


def views_of(images: Any) -> list[np.ndarray]:
    return [np.asarray(view) for view in (images if isinstance(images, list | tuple) else [images])]


def kind_of(views: Sequence[np.ndarray]) -> str:
    """Of one image, such as "float32 3x224x224"."""
    return ", ".join(f"{view.dtype} {'x'.join(map(str, view.shape))}" for view in views)


def lines_of(image: np.ndarray) -> np.ndarray:
    return image[:, :: max(1, image.shape[1] // LINES)].astype(np.float32)


def _log(value: Any) -> float:
    return float(np.log(value + 1e-4))


def _of_view(lines: np.ndarray) -> dict[str, float]:
    means = lines.mean(axis=(1, 2))
    deviations = lines.std(axis=(1, 2))
    # Whatever the normalisation, these are equal in a grey image.
    red, green, blue = (lines - means[:, None, None]) / (deviations[:, None, None] + 1e-6)
    slopes = np.diff(lines)
    slope = np.abs(slopes).mean()
    return {
        "brightness": float(means.mean()),
        "warmth": float(means[0] - means[2]),
        "greenness": float(means[1] - means.mean()),
        "contrast": _log(deviations.mean()),
        "darkest level": float(lines.min(axis=(1, 2)).mean()),
        "brightest level": float(lines.max(axis=(1, 2)).mean()),
        "colourfulness": _log((np.abs(red - green) + np.abs(blue - green)).mean()),
        "detail": _log(slope) - _log(deviations.mean()),
        "sharpness": _log(np.abs(np.diff(slopes)).mean()) - _log(slope),
        "colour noise": _log(np.abs(slopes[0] - slopes[2]).mean(axis=1).max()),
        "flat area": float((slopes == 0).all(axis=0).mean()),
        "erased area": float((lines == 0).all(axis=0).mean()),
    }


def traces(views: Sequence[np.ndarray]) -> list[dict[str, float]]:
    """For the `lines_of` each view of one image."""
    found = [_of_view(lines) for lines in views]
    for view, before in zip(found[1:], found, strict=False):
        view["difference from the view before"] = abs(view["contrast"] - before["contrast"])
    return found
