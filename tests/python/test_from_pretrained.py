"""`hrt.from_pretrained` on a bucket against transformers' own on a local folder."""

import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import transformers as tf
from hf_models import (
    CONFIGS,
    assert_same_model,
    auto_class,
    local_state,
    logits_of,
    new_model,
    weight_bytes,
)
from states import assert_same
from transformers.distributed import DistributedConfig

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.usefixtures("one_torch_thread")

URL = "s3://bucket/model"
Causal = tf.AutoModelForCausalLM


@pytest.fixture
def store(serve):
    return serve()


def stage(store, kind, **options):
    folder = store.bucket / "model"
    new_model(kind).save_pretrained(folder, **{"max_shard_size": "200KB"} | options)
    return folder


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("dtype", ["auto", torch.bfloat16])
def test_a_model_equals_that_of_a_local_folder(store, kind, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    folder, auto = stage(store, kind), auto_class(kind)
    model, info = hrt.from_pretrained(
        auto, URL, dtype=dtype, output_loading_info=True, storage_options=store.storage_options
    )
    assert_same_model(model, auto.from_pretrained(folder, dtype=dtype))
    assert not any(info.values())
    assert model.name_or_path == URL
    if kind == "tied":
        assert model.lm_head.weight is model.model.embed_tokens.weight
    cached = Path(os.environ["HEADRACE_CACHE"]).rglob("*.safetensors")
    assert not any(file.stat().st_size for file in cached if "adapter" not in file.name)


def test_the_loaded_tensors_become_the_parameters_without_a_copy(store, monkeypatch):
    from headrace.torch import _read_ahead

    stage(store, "dense")
    made, allocate = [], _read_ahead.allocate
    monkeypatch.setattr(_read_ahead, "allocate", lambda *a: made.append(allocate(*a)) or made[-1])
    model = hrt.from_pretrained(Causal, URL, dtype="float16", storage_options=store.storage_options)
    assert {each.data_ptr() for each in model.parameters()} == {each.data_ptr() for each in made}


@pytest.mark.parametrize("kind", ["dense", "mixtral"])
def test_a_device_map_may_offload_to_disk(store, tmp_path, kind):
    folder = stage(store, kind)
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm", "lm_head"], "cpu")
    places |= {"model.rotary_emb": "cpu", "model.layers.1": "disk"}
    model = hrt.from_pretrained(
        Causal,
        URL,
        device_map=places,
        offload_folder=tmp_path,
        read_ahead=100_000,
        storage_options=store.storage_options,
    )
    assert all(each.is_meta for each in model.model.layers[1].parameters())
    assert_same(logits_of(model), logits_of(Causal.from_pretrained(folder)))


def test_only_the_tensors_that_the_class_has_are_read(store):
    folder = stage(store, "dense")
    model = hrt.from_pretrained(
        tf.AutoModel, URL, num_hidden_layers=1, storage_options=store.storage_options
    )
    stock = tf.AutoModel.from_pretrained(folder, num_hidden_layers=1)
    assert_same(local_state(model), local_state(stock))
    assert store.meter()["bytes_sent"] < 0.8 * weight_bytes(folder)


def test_a_variant_in_a_subfolder_and_an_old_pickle_are_found(store):
    wanted, options = new_model("dense", seed=1), {"storage_options": store.storage_options}
    stage(store, "dense").rename(store.bucket / "other")
    new_model("dense").save_pretrained(store.bucket / "model" / "text")
    wanted.save_pretrained(store.bucket / "model" / "text", variant="ema", max_shard_size="200KB")
    model = hrt.from_pretrained(Causal, URL + "/", subfolder="text", variant="ema", **options)
    assert_same_model(model, wanted)

    wanted.config.save_pretrained(store.bucket / "old")
    torch.save(wanted.state_dict(), store.bucket / "old" / "pytorch_model.bin")
    assert_same_model(hrt.from_pretrained(Causal, "gs://bucket/old", **options), wanted)


def test_a_local_folder_and_a_web_server_work_too(store):
    folder = stage(store, "mixtral")
    for url in (folder, f"{store.endpoint}/bucket/model"):
        assert_same_model(hrt.from_pretrained(Causal, url), Causal.from_pretrained(folder))


def test_a_replaced_model_is_loaded_afresh(store):
    for kind, size in [("dense", "200KB"), ("tied", "1GB"), ("vision", "20KB")]:
        hrt.save_pretrained(new_model(kind), store.bucket / "model", size, overwrite=True)
        model = hrt.from_pretrained(auto_class(kind), URL, storage_options=store.storage_options)
        assert_same_model(model, new_model(kind))


def test_failures_name_the_bucket_and_leave_transformers_as_it_was(store):
    folder, options = stage(store, "dense"), {"storage_options": store.storage_options}
    load_model = tf.PreTrainedModel._load_pretrained_model
    with pytest.raises(hr.NotFoundError, match="s3://bucket/typo"):
        hrt.from_pretrained(Causal, "s3://bucket/typo", **options)
    with pytest.raises(hr.UsageError, match="for the class"):
        hrt.from_pretrained(URL, Causal)
    next(folder.glob("model-00002-*")).unlink()
    with pytest.raises(hr.NotFoundError, match=f"{URL}/model-00002-"):
        hrt.from_pretrained(Causal, URL, **options)
    for file in folder.glob("model*"):
        file.unlink()
    with pytest.raises(OSError, match=f"no file named .* {URL}"):
        hrt.from_pretrained(Causal, URL, **options)
    assert tf.PreTrainedModel._load_pretrained_model is load_model


def test_an_unknown_release_is_named(store, monkeypatch):
    stage(store, "dense")
    monkeypatch.setattr("transformers.core_model_loading.spawn_materialize", lambda job: None)
    with pytest.raises(hr.UsageError, match=r"does not know transformers .*spawn_materialize"):
        hrt.from_pretrained(Causal, URL, storage_options=store.storage_options)


@pytest.mark.parametrize("in_turn", ["0", "1"])
def test_damaged_weights_are_refused(store, monkeypatch, in_turn):
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", in_turn)
    hrt.save_pretrained(new_model("dense"), URL, storage_options=store.storage_options)
    store.damage("model/model.safetensors")
    with pytest.raises(hr.InvalidDataError, match=r"model\.safetensors"):
        hrt.from_pretrained(Causal, URL, read_ahead=99_999, storage_options=store.storage_options)


def check_parallel(folder, storage_options, sizes):
    ours = {"storage_options": storage_options}
    if sizes:
        theirs = {"distributed_config": DistributedConfig(**sizes)}
        ours["distributed_config"] = DistributedConfig(**sizes)
    else:
        theirs, ours["group"] = {}, dist.group.WORLD
    model = hrt.from_pretrained(Causal, URL, **ours)
    assert_same(local_state(model), local_state(Causal.from_pretrained(folder, **theirs)))


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("dense", {"tp_size": 4}),
        ("tied", {"tp_size": 2, "fsdp_size": 2}),
        ("tied", {"pp_size": 4}),
        ("mixtral", {"tp_size": 4}),
        ("qwen3-moe", {"tp_size": 4, "ep_size": 4}),
        ("dense", None),
    ],
    ids=str,
)
def test_ranks_take_their_parts_and_the_weights_leave_the_store_once(
    store, on_all_ranks, kind, sizes
):
    folder = stage(store, kind)
    # At this size, the headers that each rank reads would outweigh the tensors.
    hrt.load(URL, "meta", storage_options=store.storage_options)
    headers = store.meter()["bytes_sent"]
    on_all_ranks(check_parallel, folder, store.storage_options, sizes)
    assert store.meter()["bytes_sent"] - 5 * headers <= 1.05 * weight_bytes(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("auto", "name"),
    [
        (Causal, "distilbert/distilgpt2"),
        (tf.AutoModelForImageClassification, "google/vit-base-patch16-224"),
    ],
)
def test_a_hub_model_loads_and_is_exported(minio, cli, tmp_path, auto, name):
    stock, model = auto.from_pretrained(name), hrt.from_pretrained(auto, f"hf://{name}")
    url = f"s3://test/{name}"
    hrt.save_pretrained(model, url, "100MB", storage_options=minio)
    given = torch.arange(16)[None] if auto is Causal else torch.rand(1, 3, 224, 224)
    for other in (
        model,
        hrt.from_pretrained(auto, url, storage_options=minio),
        auto.from_pretrained(hr.download(url, tmp_path, storage_options=minio)),
    ):
        assert_same(local_state(other), local_state(stock))
        assert torch.equal(other(given).logits, stock(given).logits)
