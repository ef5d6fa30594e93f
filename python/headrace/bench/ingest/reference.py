"""Shows the harness what a recipe does to the first samples, when its own library runs it."""

import random
from typing import Any

import numpy as np

import headrace as hr
from headrace.bench.driver import Message
from headrace.bench.ingest import traces
from headrace.bench.worker import answer_lines, skip

DRAWS = 2


def reference(transform: str, size: int, count: int, **source: Any) -> Message:
    from headrace.bench.ingest import recipes

    recipe = recipes.make(transform, size)
    random.seed(0)
    np.random.seed(0)
    kinds: list[str] = []

    def lines_of(recipe: Any, image: Any) -> list[np.ndarray]:
        views = traces.views_of(recipes.apply(recipe, image))
        kinds.append(traces.kind_of([view[None] for view in views]))
        if any(view.ndim != 3 or len(view) != 3 for view in views):
            raise ValueError(f"{transform} gives {kinds[-1]}, not 3 x height x width; add ToTensor")
        return [traces.lines_of(view) for view in views]

    def measure(image: Any) -> Message:
        (centre,) = lines_of(recipes.make("eval", size), image)
        drawn = [traces.traces(lines_of(recipe, image)) for _ in range(DRAWS)]
        plain = traces.of_unchanged(centre, drawn[0])
        return {
            "plain": {name: np.array([value], float) for name, value in plain.items()},
            "drawn": {name: np.concatenate([each[name] for each in drawn]) for name in drawn[0]},
        }

    images = hr.list_images(**source, limit=count)
    (batch,) = hr.ImageLoader(
        images, count, measure, shuffle=False, rank=0, world_size=1, threads=1
    )
    return {"kind": kinds[-1]} | {
        part: [{name: rows[i].tolist() for name, rows in columns.items()} for i in range(count)]
        for part, columns in batch.images.items()
    }


def answer(arguments: Message) -> Message:
    del arguments["function"]
    try:
        return reference(**arguments)
    except ModuleNotFoundError as missing:
        if missing.name not in ("torch", "torchvision", "timm"):
            raise
        return skip(missing, "torchvision timm")


def main() -> None:
    answer_lines(answer)
