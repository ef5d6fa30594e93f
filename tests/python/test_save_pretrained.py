"""`hrt.save_pretrained`: stock transformers writes the same tensors, and reads ours."""

import json

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import transformers as tf
from hf_models import CONFIGS, assert_same_model, auto_class, new_model, weight_bytes
from states import assert_same
from torch.distributed.fsdp import fully_shard
from transformers.distributed import DistributedConfig

import headrace as hr
import headrace.torch as hrt
from headrace.torch._pretrained import save

pytestmark = pytest.mark.usefixtures("one_torch_thread")

URL = "s3://bucket/model"
Causal = tf.AutoModelForCausalLM


def stored_tensors(folder):
    files = map(safetensors.torch.load_file, folder.glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in file.items()}


def assert_same_folder(folder, model, tmp_path):
    model.save_pretrained(tmp_path / "stock")
    assert_same(stored_tensors(folder), stored_tensors(tmp_path / "stock"))
    for file in (tmp_path / "stock").glob("*.json"):
        assert json.loads((folder / file.name).read_text()) == json.loads(file.read_text())


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("max_shard_size", ["5GB", 40_000])
def test_the_folder_is_the_one_that_transformers_writes(minio, tmp_path, kind, max_shard_size):
    model, url = new_model(kind), f"s3://test/exported/{kind}-{max_shard_size}"
    hrt.save_pretrained(model, url, max_shard_size, storage_options=minio)
    folder = tmp_path / "ours"
    hr.download(url, folder, storage_options=minio)
    assert (folder / "model.safetensors").exists() == (max_shard_size == "5GB")
    assert_same_folder(folder, model, tmp_path)
    assert_same_model(auto_class(kind).from_pretrained(folder), model)


def test_wrappers_are_seen_through_and_dtype_leaves_the_model_alone(tmp_path):
    model = new_model("tied")
    model.model.layers[0] = torch.compile(model.model.layers[0])
    hrt.save_pretrained(torch.compile(model), tmp_path / "ours", dtype=torch.bfloat16)
    assert (model.dtype, model.config.dtype) == (torch.float32, None)
    assert_same_folder(tmp_path / "ours", new_model("tied").bfloat16(), tmp_path)


def test_a_head_that_is_no_longer_tied_is_saved(tmp_path):
    model = new_model("tied")
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight + 1)
    hrt.save_pretrained(model, tmp_path)
    assert torch.equal(stored_tensors(tmp_path)["lm_head.weight"], model.lm_head.weight)


def test_overwriting_leaves_only_the_new_weights_and_the_users_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for seed, size in enumerate(["200KB", "200KB", "1GB", "1GB", "100KB"]):
        model = new_model("dense", seed)
        hrt.save_pretrained(model, tmp_path, size, overwrite=True)
        assert_same_model(Causal.from_pretrained(tmp_path), model)
        assert weight_bytes(tmp_path) < 1.05 * 4 * model.num_parameters()
    with pytest.raises(hr.ChangedError, match="overwrite=True"):
        hrt.save_pretrained(new_model("vision"), tmp_path)
    assert_same_model(Causal.from_pretrained(tmp_path), model)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def fail_at_shard(patch, number):
    write = save._write_shard

    def write_or_fail(destination, file, *arguments):
        if f"-{number:05}-of-" in file:
            raise OSError("the disk is on fire")
        write(destination, file, *arguments)

    patch.setattr(save, "_write_shard", write_or_fail)


def test_a_failed_save_leaves_the_old_model_or_none(tmp_path, monkeypatch):
    old = new_model("tied")
    hrt.save_pretrained(old, tmp_path / "old", "200KB")
    before = {file: file.read_bytes() for file in (tmp_path / "old").iterdir()}
    fail_at_shard(monkeypatch, 3)
    for name in ("old", "new"):
        with pytest.raises(OSError, match="on fire"):
            hrt.save_pretrained(new_model("mixtral"), tmp_path / name, "200KB", overwrite=True)
    assert {file: file.read_bytes() for file in (tmp_path / "old").iterdir()} == before
    assert not list((tmp_path / "new").glob("model*"))


def test_what_cannot_be_saved_is_refused_before_anything_is_written(tmp_path):
    import peft

    model = new_model("dense")
    adapted = peft.get_peft_model(new_model("dense"), peft.LoraConfig(target_modules=["q_proj"]))
    with_own_weights = torch.nn.Sequential(model)
    with_own_weights.scale = torch.nn.Parameter(torch.ones(1))
    for given, options, cause in [
        (model.state_dict(), {}, "takes a model of transformers"),
        (with_own_weights, {}, "takes a model of transformers"),
        (adapted, {}, "merge_and_unload"),
        (new_model("dense").to("meta"), {}, "meta device"),
        (model, {"dtype": torch.int8}, "torch.bfloat16"),
        (model, {"max_shard_size": "large"}, "max_shard_size"),
    ]:
        with pytest.raises(hr.UsageError, match=cause):
            hrt.save_pretrained(given, tmp_path, **options)
    assert not list(tmp_path.iterdir())
    hrt.save_pretrained(adapted.merge_and_unload(), tmp_path)
    assert_same_model(Causal.from_pretrained(tmp_path), model)


def sharded(kind):
    model = new_model(kind)
    for layer in model.model.layers:
        fully_shard(layer)
    return fully_shard(model)


def check_export(kind, how, source, storage_options):
    if how == "fsdp":
        model = sharded(kind)
    elif how == "replicas":
        model = torch.nn.parallel.DistributedDataParallel(new_model(kind))
    else:
        model = Causal.from_pretrained(source, distributed_config=DistributedConfig(**how))
    gathered, gather = [], save._gather
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(save, "_gather", lambda *a: gathered.append(gather(*a)) or gathered[-1])
        group = dist.group.WORLD if how == "replicas" else None
        hrt.save_pretrained(
            model, URL, "30KB", torch.bfloat16, group=group, storage_options=storage_options
        )
    held = [sum(tensor.nbytes for tensor in each.values()) for each in gathered]
    assert 0 < max(held) < 0.4 * 2 * sum(each.numel() for each in model.parameters())


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        ("tied", "fsdp"),
        ("mixtral", "fsdp"),
        ("dense", "replicas"),
        ("mixtral", {"tp_size": 2, "fsdp_size": 2}),
        ("qwen3-moe", {"tp_size": 4, "ep_size": 4}),
    ],
    ids=str,
)
def test_ranks_export_a_model_that_none_holds(serve, on_all_ranks, tmp_path, kind, how):
    store, model = serve(), new_model(kind)
    model.save_pretrained(tmp_path / "source")
    on_all_ranks(check_export, kind, how, tmp_path / "source", store.storage_options)
    folder = store.bucket / "model"
    assert store.meter()["bytes_received"] < weight_bytes(folder) + 20_000
    assert_same(stored_tensors(folder), {
        name: tensor.bfloat16() for name, tensor in stored_tensors(tmp_path / "source").items()
    })  # fmt: skip
    stock = Causal.from_pretrained(tmp_path / "source", dtype=torch.bfloat16)
    assert_same_model(Causal.from_pretrained(folder), stock)


def check_failures(folder):
    model = sharded("dense")
    with pytest.raises(hr.UsageError, match="rank 0 and rank 2 have different tensors or URLs"):
        hrt.save_pretrained(model, folder / str(dist.get_rank() // 2))
    with pytest.MonkeyPatch.context() as patch:
        fail_at_shard(patch, 6)
        with pytest.raises((OSError, hr.UnavailableError), match="on fire"):
            hrt.save_pretrained(model, folder, "40KB")


def test_a_failure_on_one_rank_reaches_all_and_leaves_no_weights(on_all_ranks, tmp_path):
    on_all_ranks(check_failures, tmp_path)
    assert not list(tmp_path.rglob("model*"))
