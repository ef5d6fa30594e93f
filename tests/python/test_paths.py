"""A local path means what it means to the system."""

import os

import pytest
import torch
import torch.distributed.checkpoint as dcp
from images import WRITERS, delivered, tiny_loader

import headrace as hr
import headrace.torch as hrt


@pytest.mark.parametrize("name", ["caf\udce9", " a b ", "~", "x?y#z%20", "a\nb", "c:d", "-"])
def test_any_name_is_taken_literally(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = f"{name}/{name}.safetensors"
    hrt.save({"w": torch.arange(3)}, path)
    assert os.listdir(tmp_path / name) == [f"{name}.safetensors"]
    checkpoint = hr.open(os.fsencode(path))
    assert checkpoint.url == str(tmp_path / path)
    assert name in repr(checkpoint)
    assert hrt.load(path)["w"].tolist() == [0, 1, 2]

    dcp.save({"w": torch.arange(3)}, storage_writer=hrt.Writer(f"{name}/dcp"), no_dist=True)
    state = {"w": torch.zeros(3, dtype=torch.int64)}
    dcp.load(state, storage_reader=hrt.Reader(f"{name}/dcp"), no_dist=True)
    assert state["w"].tolist() == [0, 1, 2]
    assert hr.fetch([path]) == [(tmp_path / path).read_bytes()]

    for kind in ("folders", "tar", "parquet"):
        WRITERS[kind](tmp_path / kind, 6)
        (tmp_path / kind).rename(f"{name}/{kind}")
        hr.list_images(f"{name}/{kind}").save(f"{name}/{kind}.manifest")
        for source in (kind, f"{kind}.manifest"):
            assert sorted(delivered(tiny_loader(f"{name}/{source}"))) == list(range(6))


def test_a_path_that_the_system_refuses_is_no_outage(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for name, cause in [("loop", "symbolic links"), ("x" * 300, "too long")]:
        with pytest.raises(hr.UsageError, match=cause):
            hr.open(tmp_path / name)
