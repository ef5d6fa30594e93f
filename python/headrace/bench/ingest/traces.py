"""Measures of a delivered image on which the steps of a recipe leave their trace."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

LINES = 28
"""Of each image. So few are copied in a timed run, and an erased rectangle still crosses one."""
VARIETY = "difference from the view before"


def views_of(images: Any) -> list[np.ndarray]:
    return [np.asarray(view) for view in (images if isinstance(images, list | tuple) else [images])]


def kind_of(views: Sequence[np.ndarray]) -> str:
    """Of a batch's images, such as "float32 3x224x224"."""
    return ", ".join(f"{view.dtype} {'x'.join(map(str, view.shape[1:]))}" for view in views)


def lines_of(image: np.ndarray) -> np.ndarray:
    return image[:, :: max(1, image.shape[1] // LINES)].astype(np.float32)


def _log(value: Any, floor: float = 0.02) -> float:
    """`floor`, about a level once normalised, hides how a library rounds."""
    return float(np.log(value + floor))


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
        "colourfulness": _log((np.abs(red - green) + np.abs(blue - green)).mean(), 0.1),
        "detail": _log(slope) - _log(deviations.mean()),
        "sharpness": _log(np.abs(np.diff(slopes)).mean()) - _log(slope),
        "colour noise": _log(np.abs(slopes[0] - slopes[2]).mean(axis=1).max(), 0.5),
        "flat area": _log((slopes == 0).all(axis=0).mean(), 0.05),
        "erased area": _log((lines == 0).all(axis=0).mean()),
    }


def traces(views: Sequence[np.ndarray]) -> dict[str, list[float]]:
    """For the `lines_of` each view of one image. Views of one width are counted together."""
    found: dict[str, list[float]] = {}
    before = None
    for lines in views:
        measures = _of_view(lines)
        if before is not None:
            measures[VARIETY] = abs(measures["contrast"] - before["contrast"])
        before = measures
        for name, value in measures.items():
            found.setdefault(f"{name} of images {lines.shape[2]} wide", []).append(value)
    return found


def of_unchanged(lines: np.ndarray, names: Iterable[str]) -> dict[str, float]:
    """The traces of these names if every view were this one."""
    measures = _of_view(lines) | {VARIETY: 0}
    return {name: measures[name.partition(" of images")[0]] for name in names}
