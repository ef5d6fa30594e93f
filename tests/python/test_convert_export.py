"""The flags of `headrace convert` that turn a training checkpoint into a model's weights."""

import json

import pytest
import safetensors.torch
import torch
from states import assert_same, load_with_stock, noise, save_with_stock

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is disabled", "ignore:TypedStorage"
)

FLOATS = [torch.bfloat16, torch.float16, torch.float32, torch.float64]


def weights():
    return {"a.weight": noise(torch.int32, 5, 3), "a.bias": torch.ones(3), "b.bias": torch.ones(2)}


@pytest.fixture(params=["state.pt", "state-dcp"])
def training(request, tmp_path):
    model = {f"module.{name}": tensor for name, tensor in weights().items()}
    state = {"model": model, "model_ema": {"module.a.bias": torch.zeros(3)}, "step": 7}
    return save_with_stock(state, tmp_path / request.param)


def test_keys_choose_and_prefixes_go(cli, training, tmp_path):
    out = tmp_path / "out.safetensors"
    flags = ["--keys", "model", "--strip-prefix", "model", "--strip-prefix", "module."]
    cli("convert", training, out, *flags)
    assert_same(load_with_stock(out), weights())
    cli("convert", training, tmp_path / "out.pt", "--keys", "*.b.bias", "--keys", "step")
    kept = {"model": {"module.b.bias": torch.ones(2)}, "step": 7}
    assert_same(load_with_stock(tmp_path / "out.pt"), kept)


def test_a_flag_that_cannot_apply_is_named(cli, training, tmp_path):
    for flags, message in [
        (["--keys", "mode"], "no name matches 'mode'; its names start with model, model_ema, step"),
        (["--strip-prefix", "module"], "no name matches 'module.*'"),
        (["--strip-prefix", "model", "--strip-prefix", "model_ema"], "would be named"),
        (["--dtype", "int8"], "choose from bfloat16"),
        (["--max-shard-size", "1GB"], "only for a folder of safetensors"),
    ]:
        assert message in cli("convert", training, tmp_path / "out.pt", *flags, status=2).stderr
    assert not (tmp_path / "out.pt").exists()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_are_rounded_as_torch_rounds_them(cli, tmp_path, dtype):
    every_half = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16)
    state = {str(half): every_half.clone().view(half) for half in FLOATS[:2]}
    # Each value of 16 bits, each tie between two of them, and the neighbours of those.
    exact = torch.cat([each.double().sort().values for each in state.values()])
    bits = torch.cat([exact, (exact[1:] + exact[:-1]) / 2]).float().view(torch.int32)
    state["floats"] = torch.cat([bits - 1, bits, bits + 1]).view(torch.float32)
    state["doubles"] = state["floats"].double() * (1 + 2**-40)
    others = {"steps": torch.arange(3), "fp8": torch.ones(3, dtype=torch.float8_e4m3fn)}
    source = save_with_stock(state | others, tmp_path / "a.safetensors")
    cli("convert", source, tmp_path / "b.pt", "--dtype", str(dtype).removeprefix("torch."))
    got = load_with_stock(tmp_path / "b.pt")
    assert_same({name: got.pop(name) for name in others}, others)
    want = {name: tensor.to(dtype) for name, tensor in state.items()}
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def test_a_cast_tensor_larger_than_the_budget_goes_in_pieces(cli, tmp_path):
    state = {"w": torch.randn(3000, 3001).t()}
    source = save_with_stock(state, tmp_path / "a.pt")
    cli("convert", source, tmp_path / "b.safetensors", "--dtype=bf16", "--memory-budget=32MiB")
    assert_same(load_with_stock(tmp_path / "b.safetensors"), {"w": state["w"].bfloat16()})


def test_shards_have_an_index_and_replace_earlier_ones(cli, tmp_path):
    state = {f"w{i}": noise(torch.uint8, size) for i, size in enumerate([400, 400, 3000, 400, 0])}
    source, folder = save_with_stock(state, tmp_path / "a.pt"), tmp_path / "model"
    for size, count in [("1KB", 3), ("1KB", 3), ("1GB", 1), ("4KB", 2)]:
        cli("convert", source, folder, "--max-shard-size", size, "--overwrite")
        shards = {f.name: safetensors.torch.load_file(f) for f in folder.glob("*.safetensors")}
        assert len(shards) == count
        assert_same({n: tensor for each in shards.values() for n, tensor in each.items()}, state)
        index = folder / "model.safetensors.index.json"
        assert index.exists() == (count > 1)
        if count > 1:
            where = {name: file for file, each in shards.items() for name in each}
            assert json.loads(index.read_text())["weight_map"] == where
    assert "--overwrite" in cli("convert", source, folder, "--max-shard-size=1KB", status=1).stderr


def test_damaged_bytes_never_become_a_model(cli, tmp_path):
    state = {"a": torch.full((999,), 3.0), "b": torch.ones(999), "c": torch.ones(0)}
    source = save_with_stock(state, tmp_path / "a.pt")
    three = torch.tensor([3.0]).numpy().tobytes()
    source.write_bytes(source.read_bytes().replace(three * 2, three + bytes(4), 1))
    flags = ["--dtype", "float16", "--max-shard-size", "1KB"]
    assert "CRC" in cli("convert", source, tmp_path / "model", *flags, status=2).stderr
    assert not list((tmp_path / "model").glob("*"))
