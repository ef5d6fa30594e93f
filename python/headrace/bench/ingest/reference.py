"""Shows the harness what a recipe does to the first samples, when its own library runs it."""

import random
from typing import Any

import numpy as np

import headrace as hr
from headrace._images.python_steps import map_leaves
from headrace.bench.driver import Message
from headrace.bench.ingest import traces
from headrace.bench.worker import answer_lines


def reference(transform: str, size: int, count: int, draws: int, **source: Any) -> Message:
    """Each trace is a list with a value for every sample."""
    from headrace.bench.ingest import recipes  # Here, so that a missing package is reported.

    recipe, plain = recipes.make(transform, size), recipes.evaluation(size)
    random.seed(0)
    np.random.seed(0)
    kinds = []

    def traces_of(recipe: Any, image: Any) -> list[dict[str, float]]:
        views = traces.views_of(recipes.apply(recipe, image))
        kinds.append(traces.kind_of(views))
        if any(view.ndim != 3 or len(view) != 3 for view in views):
            raise ValueError(f"{transform} gives {kinds[-1]}, not 3 x height x width; add ToTensor")
        return traces.traces([traces.lines_of(view) for view in views])

    def measure(image: Any) -> Message:
        unchanged = traces_of(plain, image)[0]
        return {"plain": unchanged, "draws": [traces_of(recipe, image) for _ in range(draws)]}

    images = hr.list_images(**source, limit=count)
    (batch,) = hr.ImageLoader(images, count, measure, False, rank=0, world_size=1, threads=1)
    return map_leaves(np.ndarray.tolist, batch.images) | {"kind": kinds[-1]}


def main() -> None:
    answer_lines(lambda arguments: {"reference": reference}[arguments.pop("function")](**arguments))
