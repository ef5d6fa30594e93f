"""Which of a folder's files are opened, against transformers and torch."""

import gc
import json
import shutil

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import headrace as hr
import headrace.torch as hrt

CONFIG = {
    "vocab_size": 16,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 1,
}


def new_model():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG))


def assert_as_transformers(folder, variant=None):
    want = transformers.LlamaForCausalLM.from_pretrained(folder, variant=variant).state_dict()
    got = hrt.load(hr.open(folder, variant=variant))
    assert got.keys() == want.keys()
    assert all(torch.equal(got[name], want[name]) for name in want)


def test_a_folder_opens_as_transformers_opens_it_while_files_pile_up(tmp_path):
    folder = tmp_path / "model"

    def add(**options):
        new_model().save_pretrained(tmp_path / "new", **options)
        shutil.copytree(tmp_path / "new", folder, dirs_exist_ok=True)
        shutil.rmtree(tmp_path / "new")

    add(variant="fp16", max_shard_size=1000)
    add(variant="ema")
    torch.save(new_model().state_dict(), folder / "pytorch_model.bin")
    safetensors.torch.save_file({"head": torch.ones(1)}, folder / "value_head.safetensors")
    assert_as_transformers(folder)
    add(max_shard_size=1000)
    assert_as_transformers(folder)
    add()
    for variant in (None, "fp16", "ema"):
        assert_as_transformers(folder, variant)

    safetensors.torch.save_file(new_model().state_dict(), folder / "chosen.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"limit": [float("-inf"), float("nan")], "transformers_weights": "chosen.safetensors"}
    (folder / "config.json").write_text(json.dumps(config))
    assert_as_transformers(folder)


def test_an_index_that_names_an_absent_tensor_blocks_only_that_one(tmp_path):
    new_model().save_pretrained(tmp_path, max_shard_size=1000)
    path = tmp_path / "model.safetensors.index.json"
    index = json.loads(path.read_text())
    index["weight_map"]["inv_freq"] = index["weight_map"]["lm_head.weight"]
    path.write_text(json.dumps(index))
    assert_as_transformers(tmp_path)
    with pytest.raises(hr.NotFoundError, match="inv_freq"):
        hrt.load_into({"inv_freq": torch.zeros(1)}, tmp_path)


def test_the_program_takes_a_variant(cli, tmp_path):
    for name, dtype in [("", torch.float32), (".fp16", torch.float16)]:
        path = tmp_path / f"diffusion_pytorch_model{name}.safetensors"
        safetensors.torch.save_file({"w": torch.ones(2, dtype=dtype)}, path)
    assert "float32" in cli("inspect", tmp_path).stdout
    assert "float16" in cli("inspect", tmp_path, "--variant", "fp16").stdout
    assert "'bf16'" in cli("inspect", tmp_path, "--variant", "bf16", status=2).stderr
    cli("convert", tmp_path, tmp_path / "w.pt", "--variant", "fp16", "--no-verify")
    assert torch.load(tmp_path / "w.pt")["w"].dtype == torch.float16


WHOLE = torch.arange(35.0).view(5, 7)
PIECES = {"rows": WHOLE, "columns": WHOLE, "both": WHOLE, "one_row": WHOLE[:1], "copy": WHOLE[0, 0]}


def save_per_rank(folder):
    line, grid = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    placements = {"rows": [Shard(0)], "columns": [Shard(1)], "one_row": [Shard(0)]}
    placements |= {"both": [Shard(0), Shard(1)], "copy": [Replicate()]}
    state = {
        name: distribute_tensor(whole, grid if name == "both" else line, placements[name])
        for name, whole in PIECES.items()
    }
    files = {name: 1 + i % 2 for i, name in enumerate(state)}
    dcp.save(
        state, storage_writer=dcp.HuggingFaceStorageWriter(folder, files, save_distributed=True)
    )
    dist.barrier()
    target = {"rows": distribute_tensor(torch.zeros(5, 7), line, [Shard(1)])}
    hrt.load_into(target, folder, strict=False)
    assert torch.equal(target["rows"].full_tensor(), WHOLE)


def test_the_safetensors_of_each_rank_load_whole(cli, on_all_ranks, tmp_path):
    folder = tmp_path / "ranks"
    on_all_ranks(save_per_rank, str(folder))
    cli("convert", folder, tmp_path / "whole.safetensors")
    for got in (hrt.load(folder), safetensors.torch.load_file(tmp_path / "whole.safetensors")):
        assert got.keys() == PIECES.keys()
        assert all(torch.equal(got[name], whole) for name, whole in PIECES.items())

    for file in folder.glob("shard-00002-*"):
        file.unlink()
    with pytest.raises(hr.InvalidDataError, match="every rank"):
        hr.open(folder)


def test_a_tensors_description_outlives_its_checkpoint(tmp_path):
    safetensors.torch.save_file({"w": torch.ones(2, 3)}, tmp_path / "model.safetensors")
    info = hr.open(tmp_path).tensors["w"]
    gc.collect()
    assert (info.shape, info.chunks) == ((2, 3), [((0, 0), (2, 3))])
