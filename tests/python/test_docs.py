"""Runs the manual's snippets against the built-in store, and follows its links.

A page's Python blocks run in order, with the names of `snippet_names` defined. Of its shell
blocks, the `headrace` commands run; those that would measure or serve are only parsed.
"""

import importlib
import inspect
import os
import re
import shlex
import shutil

import pytest
from conftest import ROOT
from rank_group import RankGroup

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MEASURING = {"bench", "run"}
NEEDING_MORE = {"serve", "compare", "report"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("headrace ")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def pages_with(find, slow=()):
    pages = [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in slow))
        for page in PAGES
        if find(page)
    ]
    return pytest.mark.parametrize("page", pages)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("module", ["headrace", "headrace.torch", "headrace.jax", "headrace.ray"])
def test_every_public_name_has_help(module):
    names = importlib.import_module(module)
    for name in names.__all__:
        assert len(inspect.getdoc(getattr(names, name))) > 15, name


@pytest.fixture(scope="module")
def buckets(tmp_path_factory):
    """What the manual's URLs hold."""
    import hf_models
    import images
    import torch.distributed.checkpoint as dcp

    root = tmp_path_factory.mktemp("manual")
    model = hf_models.new_model("dense")
    model.save_pretrained(root / "models/llama")
    hf_models.new_tokenizer().save_pretrained(root / "models/llama")
    dcp.save({"model": model.state_dict(), "step": 900}, checkpoint_id=root / "runs/step-900")
    photo = images.encode(images.photo(64, 48))
    for number in range(12):
        images.write(root / f"datasets/train/{['cat', 'dog'][number % 2]}/{number}.jpg", photo)
    for shard in range(2):
        members = [(f"{shard}.jpg", photo), (f"{shard}.txt", b"a photo")]
        images.write_tar(root / f"datasets/cc3m/{shard:03}.tar", members)
    images.write_parquet(root / "datasets/hub", 12, shards=1)
    shutil.copy(root / "datasets/hub/train-000.parquet", root / "datasets/hub/test-000.parquet")
    return root


@pytest.fixture
def store(buckets, serve, tmp_path, monkeypatch):
    served = serve(root=shutil.copytree(buckets, tmp_path / "buckets"))
    for name, value in served.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return served


@pages_with(commands)
def test_commands_work(page, store, cli):
    for written in commands(page):
        command = ["cpu" if word == "cuda" else word for word in written]
        if command[0] in NEEDING_MORE:
            cli(*command[: command.index(">")] if ">" in command else command, "--help")
        elif command[0] == "check":
            cli(*command, "--size", "16MiB")
        else:
            cli(*command, *["--dry-run"] * (command[0] in MEASURING and "--dry-run" not in command))


def snippet_names():
    import hf_models
    import lightning
    import numpy as np
    import torch
    import torch.distributed.checkpoint as dcp

    import headrace as hr
    import headrace.torch as hrt

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        def train_dataloader(self):
            return torch.utils.data.DataLoader(torch.ones(2, 2))

    model = hf_models.new_model("dense", seed=1)
    state = {"model": model.state_dict(), "step": 0}
    modules = {"np": np, "torch": torch, "dist": torch.distributed, "dcp": dcp}
    return modules | {"hr": hr, "hrt": hrt, "model": model, "state": state, "module": Module()}


def run_snippets(page, environment, folder):
    import torch

    os.environ.update(environment)
    os.chdir(folder)
    names = snippet_names()
    for block in blocks(page, "python"):
        code = block if torch.cuda.is_available() else block.replace('"cuda"', '"cpu"')
        exec(compile(code, str(page), "exec"), names)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A process with a group of one rank, since snippets start frameworks and patch torch."""
    group = RankGroup(tmp_path_factory.mktemp, size=1)
    yield group
    group.close()


@pages_with(lambda page: blocks(page, "python"), slow={"ray-data.md"})
def test_snippets_work(page, store, reader, tmp_path):
    reader(run_snippets, page, store.environment, tmp_path)
