"""hrt.save and hrt.Writer, against stock torch and safetensors."""

import argparse
import io
import pickle
import zipfile

import pytest
import safetensors
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from states import assert_same, load_with_stock, noise, tensors, training_state
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is disabled", "ignore:TypedStorage"
)


def save_dcp(state, url, **options):
    dcp.save(state, storage_writer=hrt.Writer(url, **options), no_dist=True)


def cause_of(caught):
    """DCP wraps each rank's error."""
    ((error, _),) = caught.value.failures.values()
    return error


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_torch_reads_our_pt_file(tmp_path):
    state = training_state() | {"args": argparse.Namespace(lr=0.1)}
    path = tmp_path / "new" / "state.pt"
    hrt.save(state, path)
    assert zipfile.ZipFile(path).testzip() is None
    for mmap in (False, True):
        loaded = torch.load(path, weights_only=False, mmap=mmap)
        assert_same(loaded, state)
    views = loaded["tensors"]
    assert views["transposed"].data_ptr() == views["base"].data_ptr()
    assert loaded["model"]._metadata == state["model"]._metadata


def test_a_pt_file_of_tensors_loads_with_weights_only(tmp_path):
    hrt.save(tensors(), tmp_path / "w.pt")
    assert_same(torch.load(tmp_path / "w.pt", weights_only=True), tensors())


@pytest.mark.parametrize("memory_budget", [8 << 10, 1 << 20])
def test_the_reference_reads_our_safetensors(tmp_path, memory_budget):
    state = tensors() | {
        "past_the_budget": noise(torch.float32, 300, 70).t(),
        "conjugated": torch.tensor([1 + 2j]).conj(),
        "parameter": torch.nn.Parameter(torch.ones(2, 3).t()),
    }
    path = tmp_path / "w.safetensors"
    hrt.save(state, path, metadata={"step": "7"}, memory_budget=memory_budget)
    assert_same(safetensors.torch.load_file(path), state)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"format": "pt", "step": "7"}


def test_the_writer_saves_what_the_stock_writer_does(tmp_path):
    state = training_state()
    save_dcp(state, tmp_path / "ours")
    dcp.save(state, checkpoint_id=tmp_path / "stock", no_dist=True)
    assert_same(load_with_stock(tmp_path / "ours"), load_with_stock(tmp_path / "stock"))

    for place in dcp.FileSystemReader(tmp_path / "ours").read_metadata().storage_data.values():
        data = (tmp_path / "ours" / place.relative_path).read_bytes()
        item = io.BytesIO(data[place.offset : place.offset + place.length])
        assert zipfile.ZipFile(item).testzip() is None


def test_async_save_keeps_the_values_of_the_moment_of_the_call(tmp_path):
    state = {"w": torch.zeros(1000), "step": 1}
    writer = pickle.loads(pickle.dumps(hrt.Writer(tmp_path)))
    pending = dcp.async_save(state, storage_writer=writer, no_dist=True)
    state["w"] += 1
    pending.result()
    assert_same(load_with_stock(tmp_path), {"w": torch.zeros(1000), "step": 1})


def test_one_writer_saves_to_each_checkpoint_id(tmp_path):
    writer = hrt.Writer(tmp_path / "unused")
    for step in (1, 2):
        dcp.save({"step": step}, storage_writer=writer, checkpoint_id=tmp_path / str(step))
    assert [load_with_stock(tmp_path / name) for name in "12"] == [{"step": 1}, {"step": 2}]


class FailsOnRankOne(dcp.DefaultSavePlanner):
    def resolve_data(self, write_item):
        if dist.get_rank() == 1:
            raise RuntimeError("out of memory")
        return super().resolve_data(write_item)


def save_shards(folder):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    def state(step):
        whole = torch.arange(35.0).view(5, 7) + step
        return {
            "rows": distribute_tensor(whole, mesh, [Shard(0)]),
            "columns": distribute_tensor(whole, mesh, [Shard(1)]),
            "one_row": distribute_tensor(whole[:1], mesh, [Shard(0)]),
            "step": step,
        }

    writer = hrt.Writer(folder / "latest", overwrite=True)
    for step in (0, 1, 2):
        caching = {"enable_plan_caching": True} if torch.__version__ >= "2.7" else {}
        planner = dcp.DefaultSavePlanner(**caching)
        dcp.save(state(step), storage_writer=writer, planner=planner)
    assert len(list((folder / "latest").glob("*.distcp"))) == dist.get_world_size()
    dist.barrier()

    with pytest.raises(dcp.CheckpointException, match="is there already"):
        dcp.save(state(8), storage_writer=hrt.Writer(folder / "latest"))
    with pytest.raises(dcp.CheckpointException, match="out of memory"):
        dcp.save(state(9), storage_writer=writer, planner=FailsOnRankOne())

    group = dist.new_group(backend="gloo")
    for step in (3, 4):
        writer = hrt.Writer(folder / f"async-{step}")
        pending = dcp.async_save(state(step), storage_writer=writer, process_group=group)
        dist.barrier()
        pending.result()
    dist.destroy_process_group(group)


def test_ranks_save_shards_and_survive_a_failed_save(on_all_ranks, tmp_path):
    on_all_ranks(save_shards, tmp_path)
    whole = torch.arange(35.0).view(5, 7)
    for name, step in [("latest", 2), ("async-3", 3), ("async-4", 4)]:
        want = {"rows": whole + step, "columns": whole + step, "one_row": whole[:1] + step}
        assert_same(load_with_stock(tmp_path / name), want | {"step": step})


def save_what_a_collective_is_filling(folder):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    rows = distribute_tensor(torch.arange(8.0), mesh, [Shard(0)])
    state = {"w": rows.redistribute(placements=[Replicate()], async_op=True)}
    dcp.async_save(state, storage_writer=hrt.Writer(folder)).result()


def test_async_save_takes_a_dtensor_whose_local_tensor_is_a_subclass(on_all_ranks, tmp_path):
    on_all_ranks(save_what_a_collective_is_filling, tmp_path)
    assert_same(load_with_stock(tmp_path), {"w": torch.arange(8.0)})


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
def test_replacing_a_file_needs_the_flag(tmp_path, name):
    hrt.save({"old": torch.ones(2)}, tmp_path / name)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(hr.ChangedError, match="overwrite=True"):
        hrt.save({"new": torch.ones(2)}, tmp_path / name)
    assert (tmp_path / name).read_bytes() == before
    hrt.save({"new": torch.ones(2)}, tmp_path / name, overwrite=True)
    assert list(hr.open(tmp_path / name).tensors) == ["new"]
    assert files_in(tmp_path) == [name]


def test_replacing_a_dcp_checkpoint_needs_the_flag_and_removes_only_its_files(tmp_path):
    dcp.save({"old": torch.ones(2)}, checkpoint_id=tmp_path, no_dist=True)
    (tmp_path / "notes.txt").write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(dcp.CheckpointException) as caught:
        save_dcp({"new": torch.ones(2)}, tmp_path)
    assert isinstance(cause_of(caught), hr.ChangedError)
    assert files_in(tmp_path) == before

    save_dcp({"new": torch.ones(2)}, tmp_path, overwrite=True)
    assert list(load_with_stock(tmp_path)) == ["new"]
    assert len(files_in(tmp_path)) == 3
    assert set(files_in(tmp_path)) & set(before) == {".metadata", "notes.txt"}


def test_another_layout_is_never_replaced(tmp_path):
    state = {"w": torch.ones(2)}
    hrt.save(state, f"{tmp_path}/", format="safetensors")
    with pytest.raises(hr.ChangedError, match="another layout"):
        hrt.save(state, f"{tmp_path}/", format="pt", overwrite=True)
    with pytest.raises(hr.UsageError, match="is a folder"):
        hrt.save(state, tmp_path, overwrite=True)
    with pytest.raises(dcp.CheckpointException, match="another layout"):
        save_dcp(state, tmp_path, overwrite=True)
    assert files_in(tmp_path) == ["model.safetensors"]


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        ({"step": 1}, {}, "use format='pt'"),
        ([torch.ones(1)], {}, "got a list"),
        ({"w": torch.ones(1, dtype=torch.complex128)}, {}, "safetensors lacks"),
        ({"w": torch.ones(1, device="meta")}, {}, "no values to save"),
        ({}, {"format": "dcp"}, "give a Writer"),
        ({}, {"format": "pt", "metadata": {"a": "b"}}, "only safetensors has metadata"),
        ({}, {"metadata": {"step": 1}}, "strings"),
        ({}, {"memory_budget": 0}, "memory_budget"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_writing(tmp_path, state, options, message):
    with pytest.raises(hr.UsageError, match=message):
        hrt.save(state, tmp_path / "w.safetensors", **options)
    assert files_in(tmp_path) == []


def in_several_parts():
    return {"plain": noise(torch.float32, 3000, 1000), "staged": noise(torch.int16, 3000, 1500).t()}


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_saves_get_through_a_faulty_store(serve, scheme):
    store = serve(faults="throttle=5%,error=5%,reset=5%,cut=10%,seed=3")
    state, options = in_several_parts(), {"storage_options": store.storage_options}
    hrt.save(state, f"{scheme}://bucket/w.pt", **options)
    hrt.save(state, f"{scheme}://bucket/w.safetensors", **options)
    save_dcp({"old": 1}, f"{scheme}://bucket/dcp", **options)
    save_dcp(state, f"{scheme}://bucket/dcp", overwrite=True, **options)
    assert zipfile.ZipFile(store.bucket / "w.pt").testzip() is None
    assert_same(torch.load(store.bucket / "w.pt"), state)
    assert_same(safetensors.torch.load_file(store.bucket / "w.safetensors"), state)
    assert_same(load_with_stock(store.bucket / "dcp"), state)
    assert len(files_in(store.bucket)) == 4


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_save_that_fails_midway_aborts_its_upload(serve, monkeypatch, scheme):
    store = serve()
    url, options = f"{scheme}://bucket/w.safetensors", {"storage_options": store.storage_options}
    hrt.save({"old": torch.ones(2)}, url, **options)
    before = files_in(store.root)

    def fail(*args, **kwargs):
        raise RuntimeError("the device is lost")

    state = in_several_parts()
    monkeypatch.setattr(torch, "frombuffer", fail)
    requests = store.meter()["write_requests"]
    with pytest.raises(RuntimeError, match="the device is lost"):
        hrt.save(state, url, overwrite=True, **options)
    assert store.meter()["write_requests"] > requests
    assert list(hr.open(url, **options).tensors) == ["old"]
    assert files_in(store.root) == before


@pytest.mark.torch_from("2.9")
def test_metadata_for_each_rank_is_neither_written_nor_read_nor_replaced(tmp_path):
    state = {"w": torch.ones(2)}
    with pytest.raises(hr.UsageError, match="use_collectives=False"):
        dcp.save(state, storage_writer=hrt.Writer(tmp_path), use_collectives=False)
    dcp.save(state, checkpoint_id=tmp_path, use_collectives=False)
    with pytest.raises(hr.InvalidDataError, match="use_collectives=False"):
        hr.open(tmp_path)
    with pytest.raises(dcp.CheckpointException, match="another layout"):
        save_dcp(state, tmp_path, overwrite=True)


@pytest.mark.gpu
@pytest.mark.parametrize("memory_budget", [1 << 20, 128 << 20])
def test_tensors_are_saved_from_the_gpu_once_their_stream_has_made_them(tmp_path, memory_budget):
    want = {"plain": torch.randn(2000, 1000), "transposed": torch.randn(700, 300).t()}
    waves = torch.randn(300, 200, dtype=torch.complex64)
    with torch.cuda.stream(torch.cuda.Stream()):
        hrt.save({"w": waves.cuda().conj()}, tmp_path / "conj.safetensors")
        assert torch.equal(hrt.load(tmp_path / "conj.safetensors")["w"], waves.conj_physical())
        state = {name: tensor.cuda() * 1 for name, tensor in want.items()}
        for name in ("w.pt", "w.safetensors"):
            hrt.save(state, tmp_path / name, memory_budget=memory_budget)
        save_dcp(state, tmp_path / "dcp", memory_budget=memory_budget)
    for name in ("w.pt", "w.safetensors", "dcp"):
        loaded = load_with_stock(tmp_path / name)
        assert_same({key: tensor.cpu() for key, tensor in loaded.items()}, want)
