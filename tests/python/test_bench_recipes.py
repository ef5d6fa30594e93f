"""The ingest benchmark under the user's transform, where an arm that leaves out work fails."""

import json
import textwrap

import numpy as np
import pytest
from images import encode, photo, write
from PIL import Image

MINE = """
    import functools

    import torch
    from torchvision.transforms import v2

    import headrace as hr

    def transform(without=None):
        steps = {
            "crop": v2.RandomResizedCrop(32, (0.5, 1)),
            "jitter": v2.ColorJitter(0.4, 0.4),
            "grey": v2.RandomGrayscale(0.2),
            "blur": v2.RandomApply([v2.GaussianBlur(5, (1, 2))]),
            "tensor": v2.ToImage(),
            "floats": v2.ToDtype(torch.float32, scale=True),
            "normalising": v2.Normalize([0.45], [0.225]),
            "erasing": v2.RandomErasing(0.1),
        }
        view = v2.Compose([step for name, step in steps.items() if name != without])
        return hr.Views([view, view])

    def not_callable():
        return hr.TrainTransform()

    def batches(without, setup, name):
        for batch in hr.ImageLoader(setup.url, 64, transform(without), threads=1):
            first, second = batch.images
            views = {
                "order": [first.flip(0), second.flip(0)],
                "variety": [first, first],
                "view": [first],
            }
            yield views.get(without, batch.images), batch.labels, batch.indices

    for step in "jitter grey blur normalising erasing order variety view".split():
        globals()[f"no_{step}"] = functools.partial(batches, step)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "mine.py").write_text(textwrap.dedent(MINE))
    random = np.random.default_rng(0)
    detail = [np.asarray(photo(48, 40, seed)) for seed in range(16)]
    for i in range(512):
        levels = 0.6 * detail[i % 16] + random.uniform(0, 60) + random.uniform(0, 40, 3)
        write(folder / f"images/class/{i}.jpg", encode(Image.fromarray(levels.astype(np.uint8))))
    return folder


def run_arms(cli, folder, out, good, faults):
    loaders = good + [{"name": each, "function": f"{folder}/mine.py:no_{each}"} for each in faults]
    case = {"workload": "ingest", "source": f"{folder}/images", "store": "local", "image_size": 32}
    case |= {"transform": f"{folder}/mine.py:transform", "loaders": loaders}
    (out / "suite.yaml").write_text(json.dumps({"repeats": 1, "cases": [case]}))
    cli("run", out / "suite.yaml", "--out", out, status=1)
    arms = json.loads((out / "result.json").read_text())["cases"][0]["arms"]
    for arm in arms[: len(good)]:
        assert arm["status"] == "ok", arm["message"]
    for arm, cause in zip(arms[len(good) :], faults.values(), strict=True):
        assert (arm["status"], arm["runs"]) == ("failed", []), arm["loader"]
        assert cause in arm["message"]


def test_the_users_transform_verifies_only_with_its_steps(cli, folder, tmp_path):
    run_arms(cli, folder, tmp_path, ["headrace"], {"erasing": "erased area"})


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_kind_of_skipped_work_is_caught(cli, folder, tmp_path):
    faults = dict.fromkeys(["jitter", "grey", "blur"], "is a step left out?")
    faults |= {"normalising": "of images 32 wide", "order": "does not follow"}
    faults |= {"variety": "the view before", "view": "not float32 3x32x32, float32 3x32x32"}
    run_arms(cli, folder, tmp_path, ["headrace-torch", "torch"], faults)


def test_a_misspelt_recipe_is_refused_with_its_remedy(cli):
    assert "'dinov2'" in cli("bench", "ingest", "--transform", "dino2", status=2).stderr


@pytest.mark.slow
def test_a_function_that_gives_no_transform_is_named(cli, folder, tmp_path):
    for name, remedy in [("not_callable", "cannot call"), ("absent", "does not define")]:
        transform = ("--transform", f"{folder}/mine.py:{name}", "--out", tmp_path)
        done = cli("bench", "ingest", folder / "images", *transform, status=1)
        assert remedy in done.stdout + done.stderr
