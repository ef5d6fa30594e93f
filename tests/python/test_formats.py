"""Reading what stock torch and safetensors write."""

import os
import zipfile
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from states import (
    SUFFIXES,
    assert_same,
    load_with_stock,
    noise,
    save_with_stock,
    tensors,
    training_state,
)
from torch.distributed.checkpoint._extension import ZStandard

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is disabled", "ignore:TypedStorage"
)

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.mark.parametrize("format", SUFFIXES)
def test_we_read_what_stock_writes(tmp_path, format):
    state = tensors() if format == "safetensors" else training_state()
    path = save_with_stock(state, tmp_path / f"state{SUFFIXES[format]}")
    assert_same(hrt.load(path), load_with_stock(path))


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_we_read_every_pickle_protocol(tmp_path, protocol):
    state = training_state()
    if protocol == 5:
        del state["values"]["numpy"]  # It rebuilds arrays through a function that is not known.
    torch.save(state, tmp_path / "state.pt", pickle_protocol=protocol)
    assert_same(hrt.load(tmp_path / "state.pt"), state)


def test_we_read_compressed_dcp_in_slices_and_other_dtypes(tmp_path):
    state = {"w": torch.randn(30, 20).t(), "b": noise(torch.int16, 7), "step": 1}
    writer = dcp.FileSystemWriter(tmp_path, _extensions=[ZStandard()])
    dcp.save(state, storage_writer=writer, no_dist=True)
    assert_same(hrt.load(tmp_path), state)
    part = hrt.load(tmp_path, keys=["w"], slices={"w": (slice(3, 9), slice(5, 6))})
    assert_same(part, {"w": state["w"][3:9, 5:6]})
    target = {"w": torch.zeros(20, 30, dtype=torch.float64)}
    hrt.load_into(target, tmp_path, strict=False)
    assert_same(target["w"], state["w"].double())


def test_a_pt_file_that_was_zipped_again_is_read_or_named(tmp_path):
    source = zipfile.ZipFile(save_with_stock(tensors(), tmp_path / "a.pt"))
    for name, method in [("stored.pt", zipfile.ZIP_STORED), ("deflated.pt", zipfile.ZIP_DEFLATED)]:
        with zipfile.ZipFile(tmp_path / name, "w", method) as copy:
            for record in reversed(source.namelist()):
                copy.writestr(record, source.read(record))
    assert_same(hrt.load(tmp_path / "stored.pt"), tensors())
    with pytest.raises(hr.InvalidDataError, match="compressed"):
        hr.open(tmp_path / "deflated.pt")


def test_files_that_only_look_like_checkpoints_are_named(tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(hr.InvalidDataError, match=r"before torch 1\.6"):
        hr.open(tmp_path / "old.pt")
    path = save_with_stock(tensors(), tmp_path / "cut.pt")
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(hr.InvalidDataError, match="cut off"):
        hr.open(path)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("format", ["pt", "dcp"])
def test_stored_code_is_named_and_never_run(tmp_path, format):
    state = {"w": torch.ones(2), "hook": MakesAFolder(tmp_path / "ran")}
    path = save_with_stock(state, tmp_path / f"state{SUFFIXES[format]}")
    with pytest.raises(hr.InvalidDataError, match=r"'hook' holds a posix\.mkdir"):
        hrt.load(path)
    assert_same(hrt.load(path, skip_unknown=True), {"w": torch.ones(2)})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["weights.safetensors", "state.pt", "state-dcp", "writer-dcp"])
def test_samples_of_what_we_wrote_still_load(name):
    want = {"w": torch.arange(6, dtype=torch.bfloat16).view(2, 3), "b": torch.tensor([1, -1])}
    if "safetensors" not in name:
        want = {"model": want, "step": 7}
    assert_same(hrt.load(SAMPLES / name), want)
    assert_same(load_with_stock(SAMPLES / name), want)
