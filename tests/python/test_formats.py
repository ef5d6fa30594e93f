"""Reading what stock torch and safetensors write."""

import gzip
import os
import pickle
import re
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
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
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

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


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", range(6))
def test_we_read_every_pickle_protocol(tmp_path, protocol, zipped):
    state, path = training_state(), tmp_path / "state.pt"
    torch.save(state, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_same(hrt.load(path), state)


@pytest.mark.torch_from("2.9")
@pytest.mark.parametrize("options", [{}, {"thread_count": 3}, {"single_file_per_rank": False}])
@pytest.mark.parametrize("compressed", [False, True])
def test_we_read_dcp_with_safetensors_items(cli, tmp_path, options, compressed):
    state = {name: tensor.contiguous().clone() for name, tensor in tensors().items()}
    state |= {"step": 7, "note": "text"}
    save_with_safetensors_items(state, tmp_path / "dcp", compressed, **options)
    assert_same(hrt.load(tmp_path / "dcp"), state)
    part = hrt.load(tmp_path / "dcp", keys=["base"], slices={"base": (slice(1, 3), slice(4, 9))})
    assert_same(part, {"base": state["base"][1:3, 4:9]})
    cli("convert", tmp_path / "dcp", tmp_path / "state.pt")
    assert_same(torch.load(tmp_path / "state.pt"), state)


def save_with_safetensors_items(state, folder, compressed=False, **options):
    writer = dcp.FileSystemWriter(
        folder,
        serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS,
        _extensions=[ZStandard()] if compressed else None,
        **options,
    )
    dcp.save(state, storage_writer=writer, no_dist=not torch.distributed.is_initialized())


def save_shards_as_safetensors_items(folder):
    whole, mesh = noise(torch.float32, 5, 7), init_device_mesh("cpu", (4,))
    state = {f"by{d}": distribute_tensor(whole, mesh, [Shard(d)]) for d in (0, 1)}
    save_with_safetensors_items(state, folder)


@pytest.mark.torch_from("2.9")
def test_safetensors_items_of_several_ranks_load_whole_unless_one_is_cut(on_all_ranks, tmp_path):
    on_all_ranks(save_shards_as_safetensors_items, str(tmp_path))
    whole = noise(torch.float32, 5, 7)
    assert_same(hrt.load(tmp_path), {"by0": whole, "by1": whole})
    file = tmp_path / "__1_0.distcp"
    os.truncate(file, file.stat().st_size - 1)
    with pytest.raises(hr.InvalidDataError, match=r"__1_0\.distcp.*cut"):
        hr.open(tmp_path)


@pytest.mark.parametrize("ranks", [16, pytest.param(2048, marks=pytest.mark.slow)])
def test_dcp_of_many_ranks_opens_in_memory_that_grows_with_it(cli, tmp_path, ranks):
    save_with_stock({"w": torch.ones(4, 8)}, tmp_path)
    metadata = dcp.FileSystemReader(tmp_path).read_metadata()
    [entry], [place] = metadata.state_dict_metadata.values(), metadata.storage_data.values()
    metadata.state_dict_metadata, metadata.storage_data, metadata.planner_data = {}, {}, None
    for name in (f"layers.{i}.weight" for i in range(873)):
        chunks = [
            dcp.ChunkStorageMetadata(torch.Size([4 * rank, 0]), torch.Size([4, 8]))
            for rank in range(ranks)
        ]
        metadata.state_dict_metadata[name] = replace(
            entry, size=torch.Size([4 * ranks, 8]), chunks=chunks
        )
        for chunk in chunks:
            metadata.storage_data[dcp.metadata.MetadataIndex(name, chunk.offsets)] = replace(place)
    (tmp_path / ".metadata").write_bytes(pickle.dumps(metadata))
    cli("inspect", tmp_path, under=["prlimit", f"--data={500_000_000 + 800 * 873 * ranks}"])
    rows = hrt.load(tmp_path, keys=["layers.872.weight"], slices={"layers.872.weight": slice(6, 9)})
    assert_same(rows, {"layers.872.weight": torch.ones(3, 8)})


@pytest.mark.parametrize("convert", [False, True])
def test_training_resumes_from_dcp_with_its_integer_keys(cli, tmp_path, convert):
    def trainer():
        model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(6)))
        groups = [{"params": model[:2].parameters()}, {"params": model[2:].parameters()}]
        optimizer = torch.optim.Adam(groups)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 2, 30])
        return {"model": model, "optimizer": optimizer, "schedule": schedule}

    def train(model, optimizer, schedule):
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.ones(2)).square().sum().backward()
            optimizer.step()
            schedule.step()

    first, second = trainer(), trainer()
    first["schedule"].milestones[3] = 1
    train(**first)
    state = {name: part.state_dict() for name, part in first.items()}
    path = save_with_stock(state | {"digits": {"0": torch.ones(1)}}, tmp_path / "dcp")
    if convert:
        cli("convert", path, path := tmp_path / "state.pt")
    loaded = torch.load(path) if convert else hrt.load(path)
    assert list(loaded["digits"]) == ["0"]
    for name, part in second.items():
        part.load_state_dict(loaded[name])
    train(**first)
    train(**second)
    assert_same(second["model"].state_dict(), first["model"].state_dict())


def test_an_optimizer_that_names_its_parameters_with_digits_keeps_them_as_text(tmp_path):
    model = torch.nn.ParameterList([torch.ones(2), torch.ones(3)])
    state = get_optimizer_state_dict(model, torch.optim.Adam(model.parameters()))
    loaded = hrt.load(save_with_stock(state, tmp_path / "dcp"))
    assert list(loaded["state"]) == loaded["param_groups"][0]["params"] == ["0", "1"]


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


def data_file_of_dcp(path):
    dcp.save({"a": torch.ones(2), "b": torch.ones(3)}, checkpoint_id=path.parent, no_dist=True)
    (path.parent / "__0_0.distcp").rename(path)


def tar_of_a_checkpoint(path):
    with tarfile.open(path, "w") as archive:
        archive.add(save_with_stock(tensors(), path.with_name("inner.pt")), "inner.pt")


OTHER_FILES = {
    "did not write": lambda path: path.write_bytes(pickle.dumps({"w": [1.0] * 9})),
    "gzip": lambda path: path.write_bytes(gzip.compress(b"weights")),
    "did torch.save write it": lambda path: np.savez(path, w=np.ones(2)),
    "checkpoint's folder": data_file_of_dcp,
    "unpack it": tar_of_a_checkpoint,
}


@pytest.mark.parametrize("message", OTHER_FILES)
def test_a_sound_file_of_another_kind_is_not_called_damaged(tmp_path, message):
    OTHER_FILES[message](tmp_path / "file.npz")
    with pytest.raises(hr.InvalidDataError, match=message) as caught:
        hr.open(tmp_path / "file.npz")
    assert not re.search("damaged|cut off", str(caught.value).replace(str(tmp_path), ""))


def test_a_file_that_is_cut_off_is_called_so(tmp_path):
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
