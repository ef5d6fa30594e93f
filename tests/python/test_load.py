"""hrt.load and hrt.load_into in one process."""

import collections
import json
import os
import re
import signal
import struct
import threading
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from loadable import FORMATS, assert_same, bits, blank, holding, noise, size_of, weights, write

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write(weights(), tmp_path_factory.mktemp("model"), "safetensors")


def write_raw(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_loads_from_a_bucket_that_misbehaves(serve, format):
    server = serve(faults="error=10%,cut=10%,seed=1")
    url = f"s3://bucket/{write(weights(), server.bucket, format).name}"
    options = {"storage_options": server.storage_options, "read_size": 300_000}
    assert_same(hrt.load(url, **options), weights())
    state = blank(weights())
    addresses = [tensor.data_ptr() for tensor in state.values()]
    assert hrt.load_into(state, url, **options).bytes_needed == size_of(state)
    assert_same(state, weights())
    assert [tensor.data_ptr() for tensor in state.values()] == addresses


def test_stats_count_what_the_server_counts(serve):
    server, stats = serve(), hrt.LoadStats()
    url = f"s3://bucket/{write(weights() | {'step': 1}, server.bucket, 'dcp').name}"
    hrt.load(url, stats=stats, storage_options=server.storage_options | {"hedge": "false"})
    assert stats.bytes_read == pytest.approx(server.meter()["bytes_sent"], rel=0.001)
    assert stats.num_reads == server.meter()["requests"]


def test_an_open_checkpoint_costs_only_the_bytes_asked_for(model):
    stats = hrt.LoadStats()
    hrt.load(hr.open(model), keys="layers.0.weight", stats=stats, read_size=1 << 20)
    assert (stats.bytes_read, stats.num_reads) == (640 * 1024 * 4, 3)


@pytest.mark.torch_from("2.8")
def test_every_dtype_keeps_its_bits(tmp_path):
    names = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32"
    names += " float64 complex64 float8_e4m3fn float8_e5m2 float4_e2m1fn_x2"
    raw = torch.arange(96, dtype=torch.uint8).view(4, 24)
    state = {name: raw.clone().view(getattr(torch, name)) for name in names.split()}
    state["bool"] = raw % 3 == 0
    path = write(state, tmp_path, "safetensors")
    parts = hrt.load(path, slices=dict.fromkeys(state, (slice(1, 3), slice(1, 3))))
    transposed = {
        name: torch.empty(tensor.shape[::-1], dtype=tensor.dtype).T
        for name, tensor in state.items()
    }
    hrt.load_into(transposed, path)
    for name, tensor in hrt.load(path).items():
        assert (tensor.dtype, tensor.shape) == (state[name].dtype, state[name].shape)
        assert torch.equal(bits(tensor), bits(state[name]))
        as_integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
        kind = as_integers[tensor.itemsize]
        assert torch.equal(parts[name].view(kind), tensor.view(kind)[1:3, 1:3])
        assert torch.equal(transposed[name].view(kind), tensor.view(kind))


def test_unaligned_tensors_arrive_aligned_and_a_dtype_that_torch_lacks_is_named(tmp_path):
    header = {
        "a": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
        "b": {"dtype": "F32", "shape": [4], "data_offsets": [3, 19]},
        "c": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [19, 22]},
    }
    data = b"abc" + struct.pack("<4f", 1, 2, 3, 4) + b"def"
    path = write_raw(tmp_path / "odd.safetensors", header, data)
    state = hrt.load(path, keys=["a", "b"])
    assert state["b"].tolist() == [1, 2, 3, 4] and state["b"].data_ptr() % 64 == 0
    with pytest.raises(hr.UsageError, match=r"'c' is float6_e2m3fn \[4\], which torch"):
        hrt.load(path)


@pytest.mark.parametrize("format", ["pt", "dcp"])
def test_nesting_and_plain_values_come_back(tmp_path, format):
    def state(step, seed):
        groups = [{"lr": step / 10, "betas": (0.9, step)}]
        return {"model": {"w": noise(3, seed=seed)}, "groups": groups, "step": step}

    path = write(state(5, 1), tmp_path, format)
    assert_same(hrt.load(path), state(5, 1))
    assert_same(hrt.load(path, keys="model"), {"model": {"w": noise(3, seed=1)}})
    assert list(hrt.load(path, keys=["model", "step"], flat=True)) == ["model.w", "step"]
    target = state(0, 2)
    hrt.load_into(target, path)
    assert_same(target, state(5, 1))
    assert target["groups"][0]["betas"] == (0.9, 5)


def test_values_beside_tensors_in_a_tuple_are_replaced(tmp_path):
    Pair = collections.namedtuple("Pair", ["tensor", "count"])
    state = {"pair": Pair(torch.zeros(2), 0)}
    hrt.load_into(state, write({"pair": (torch.ones(2), 3)}, tmp_path, "pt"))
    assert state["pair"].count == 3 and state["pair"].tensor.tolist() == [1, 1]


def test_views_in_a_pt_file_have_the_values_that_torch_gives(tmp_path):
    base = noise(40, 50)
    state = {"t": base.T, "part": base[3:, 5:9], "all": base, "wide": base[0].expand(3, 50)}
    assert_same(hrt.load(write(state, tmp_path, "pt")), state)


@pytest.mark.torch_from("2.7")
def test_compressed_chunks_fill_plain_and_converted_tensors(tmp_path):
    from torch.distributed.checkpoint import FileSystemWriter, _extension, save

    writer = FileSystemWriter(tmp_path, _extensions=[_extension.ZStandard()])
    save(weights(), storage_writer=writer, no_dist=True)
    state = blank(weights()) | {"embed.weight": torch.zeros(301, 512)}
    assert hrt.load_into(state, tmp_path).bytes_needed == size_of(weights())
    assert_same(state, weights() | {"embed.weight": weights()["embed.weight"].float()})


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ("scale", {"scale"}),
        (["layers.0", "scale"], {"layers.0.weight", "layers.0.bias", "scale"}),
        ("layers.*.weight", {"layers.0.weight", "layers.1.weight"}),
        (lambda name: name.endswith("bias"), {"layers.0.bias"}),
        ([], set()),
    ],
)
def test_keys_choose_names_branches_and_patterns(model, keys, names):
    assert set(hrt.load(model, keys=keys)) == names
    state = blank(weights())
    hrt.load_into(state, model, keys=keys)
    assert_same(state, blank(weights()) | {name: weights()[name] for name in names})


def test_keys_and_slices_go_by_the_new_names(model):
    rename = {"layers.1.weight": "w", "positions": None}
    state = hrt.load(model, rename=rename, keys="w", slices={"w": (..., slice(-4, 99))})
    assert_same(state, {"w": weights()["layers.1.weight"][..., -4:]})
    state = {"w": torch.zeros(2, 5, 9)}
    hrt.load_into(state, model, rename=rename.get, slices={"w": slice(1, 3)})
    assert_same(state["w"], weights()["layers.1.weight"][1:3])


def test_casts_pass_through_a_ring_smaller_than_the_tensor(model):
    expected = {n: t.half() if t.is_floating_point() else t for n, t in weights().items()}
    assert_same(hrt.load(model, dtype=torch.float16, memory_budget=1 << 20), expected)
    with torch.inference_mode():
        state = blank(expected) | {"layers.0.weight": torch.zeros(1024, 640).half().T}
    hrt.load_into(state, model, memory_budget=1 << 20)
    assert_same(state, expected)


def test_loaded_tensors_are_ordinary_and_outlive_each_other(model):
    weight = torch.nn.Parameter(hrt.load(model)["layers.0.weight"])
    hrt.load(model)
    loss = (weight * weight).sum()
    assert_same(weight.detach(), weights()["layers.0.weight"])
    hrt.load_into({"layers.0.weight": weight}, model, strict=False)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert hrt.load(model, "meta")["embed.weight"].is_meta


def test_the_storage_of_a_loaded_tensor_can_be_freed_and_grown(model):
    for name, tensor in hrt.load(model).items():
        storage, size = tensor.untyped_storage(), tensor.nbytes
        storage.resize_(size + 64)
        assert_same(tensor, weights()[name])
        assert storage.resize_(0).nbytes() == 0


def test_a_checkpointable_tensor_gets_its_shards(model):
    whole = weights()["layers.0.weight"]
    buffer = torch.zeros(10, 1024)
    # The same view of one buffer, which holds shards of both.
    state = {
        "layers.0.weight": holding(buffer[:], whole.shape, ((5, 0), (0, 0), (2, 1024)),
                                   ((600, 24), (3, 0), (4, 1000))),
        "embed.weight": holding(buffer[:], (301, 512), ((300, 0), (9, 1), (1, 512))),
    }  # fmt: skip
    hrt.load_into(state, model, strict=False)
    expected = torch.zeros(10, 1024)
    expected[:2], expected[3:7, :1000] = whole[5:7], whole[600:604, 24:]
    expected[9, 1:513] = weights()["embed.weight"][300]
    assert_same(buffer, expected)

    state["embed.weight"].local_offsets = ((10, 0),)
    with pytest.raises(hr.UsageError, match=r"'embed.weight' has a shard of \[1, 512\] that does"):
        hrt.load_into(state, model, strict=False)


def test_a_load_that_matches_nothing_is_an_error_even_if_not_strict(model):
    with pytest.raises(hr.NotFoundError, match=r"none of .* 'm.positions' \(it has 'positions'\)"):
        hrt.load_into({"m.positions": torch.zeros(11)}, model, strict=False)
    with pytest.raises(hr.NotFoundError, match="none of the names"):
        hrt.load(model, keys="model", strict=False)
    assert list(hrt.load(model, keys=["model", "scale"], strict=False)) == ["scale"]


def test_a_variant_chooses_the_files_of_every_kind_of_load(tmp_path):
    safetensors.torch.save_file({"w": torch.ones(2)}, tmp_path / "model.safetensors")
    safetensors.torch.save_file({"w": noise(2)}, tmp_path / "model.fp16.safetensors")
    directly, by_reader = {"w": torch.zeros(2)}, {"w": torch.zeros(2)}
    hrt.load_into(directly, tmp_path, variant="fp16")
    dcp.load(by_reader, storage_reader=hrt.Reader(tmp_path, variant="fp16"))
    assert_same([hrt.load(tmp_path, variant="fp16"), directly, by_reader], [{"w": noise(2)}] * 3)


def test_a_tied_tensor_needs_only_one_of_its_names(tmp_path):
    net = torch.nn.ModuleDict(
        {"embed": torch.nn.Embedding(5, 3), "head": torch.nn.Linear(3, 5, False)}
    )
    path = write({"embed.weight": noise(5, 3)}, tmp_path, "safetensors")
    with pytest.raises(hr.NotFoundError, match=r"lacks 'head.weight'"):
        hrt.load_into(net.state_dict(), path)
    net.head.weight = net.embed.weight
    assert hrt.load_into(net.state_dict(), hr.open(path)).bytes_read == 60
    assert_same(net.head.weight.detach(), noise(5, 3))


def test_strict_refuses_before_writing_and_otherwise_reports(model):
    state = {"scale": torch.tensor(7.0)}
    with pytest.raises(hr.UsageError, match=r"and 3 more, which the state dict lacks"):
        hrt.load_into(state, model)
    assert state["scale"] == 7
    stats = hrt.load_into(state | {"extra": torch.zeros(1)}, model, strict=False)
    assert stats.missing_keys == ["extra"]
    assert set(stats.unexpected_keys) == weights().keys() - {"scale"}
    assert state["scale"] == weights()["scale"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"keys": "scael"}, hr.NotFoundError, "lacks 'scael' (it has 'scale')"),
        ({"keys": [0]}, hr.UsageError, "keys holds 0"),
        ({"slices": {"absent": slice(1)}}, hr.NotFoundError, "lacks 'absent'"),
        ({"slices": {"positions": slice(0, 4, 2)}}, hr.UsageError, "without a step"),
        ({"slices": {"positions": 3}}, hr.UsageError, "at most one slice"),
        ({"slices": {"scale": slice(1)}}, hr.UsageError, "dimension of []"),
        ({"rename": {"scale": "positions"}}, hr.UsageError, "the name 'positions'"),
        ({"memory_budget": "1GB"}, hr.UsageError, "memory_budget is '1GB'"),
        ({"read_size": -1}, hr.UsageError, "read_size is -1"),
        ({"map_location": "cpu"}, hr.UsageError, "unknown argument 'map_location'"),
        ({"group": True}, hr.UsageError, "must be a process group"),
    ],
)
def test_a_bad_argument_is_named(model, arguments, error, message):
    with pytest.raises(error, match=re.escape(message)):
        hrt.load(model, **arguments)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (torch.zeros(2, 3), "has shape [6], but the state dict's has [2, 3]"),
        (torch.zeros(6, device="meta"), "meta device"),
        (torch.zeros(1).expand(6), "is expanded"),
        (torch.zeros(6).to_sparse(), "is sparse"),
        (None, "is a tensor, but the state dict holds a NoneType"),
    ],
    ids=range(5),
)
def test_a_destination_that_cannot_take_its_tensor_is_named(model, item, message):
    with pytest.raises(hr.UsageError, match=f"'layers.0.bias' .*{re.escape(message)}"):
        hrt.load_into({"layers.0.bias": item}, model, strict=False)


def test_ctrl_c_ends_a_load_and_other_threads_run_meanwhile(serve):
    server = serve()
    write(weights(), server.bucket, "safetensors")
    checkpoint = hr.open("s3://bucket/model.safetensors", storage_options=server.storage_options)
    server.process.send_signal(signal.SIGSTOP)

    def interrupt():
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            hrt.load(checkpoint, dtype=torch.float64)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert_same(hrt.load(checkpoint), weights())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8], ids=["in place", "converted"])
def test_a_tensor_larger_than_the_budget_takes_no_more_memory(tmp_path, dtype):
    def resident(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    size = 128 << 20
    header = {"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}
    path = write_raw(tmp_path / "big.safetensors", header, b"")
    os.truncate(path, path.stat().st_size + size)
    state = {"w": torch.ones(size, dtype=dtype)}
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    hrt.load_into(state, path, memory_budget=16 << 20)
    assert resident("VmHWM") - before < 32 << 20
    assert state["w"].max() == 0


@pytest.mark.slow
def test_a_real_model_equals_what_safetensors_reads():
    from huggingface_hub import hf_hub_download

    expected = safetensors.torch.load_file(
        hf_hub_download("openai-community/gpt2", "model.safetensors")
    )
    assert_same(hrt.load("hf://openai-community/gpt2"), expected)
