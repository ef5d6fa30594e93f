"""The plug-in in vLLM itself, against its stock loader. `make test-vllm` runs these."""

import functools
import json
import os
import subprocess
import sys

import pytest
from conftest import ROOT
from rank_group import RankGroup

import headrace as hr

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(900)]

TP = {"tensor_parallel_size": 2}
LAYOUTS = {
    "tp": TP,
    "pp": {"pipeline_parallel_size": 2},
    "ep": TP | {"enable_expert_parallel": True},
    "tp+pp": TP | {"pipeline_parallel_size": 2},
    "ep+pp": TP | {"pipeline_parallel_size": 2, "enable_expert_parallel": True},
}


@pytest.fixture(scope="module", autouse=True)
def offline(pytestconfig):
    """vLLM inspects each architecture in a new process, and keeps what it learns in its cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_CACHE_ROOT", str(pytestconfig.cache.mkdir("vllm")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    preload = ["headrace.bench.vllm_on_cpu"]
    groups = {size: RankGroup(tmp_path_factory.mktemp, size, preload) for size in (1, 2, 4)}
    yield lambda size, *call: groups[size](*call)
    for group in groups.values():
        group.close()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives the folder of a kind of model, which is ROOT/bucket/KIND."""
    from vllm_models import save_model

    bucket = tmp_path_factory.mktemp("models") / "bucket"

    @functools.cache
    def save(kind):
        save_model(kind, bucket / kind)
        return bucket / kind

    return save


def ours(storage_options=None, **settings):
    extra = {"storage_options": storage_options or {}, **settings}
    return {"load_format": "headrace", "model_loader_extra_config": extra}


def loaded(place, arguments):
    """The bytes of each parameter and buffer. Memory that nothing writes holds a marker."""
    from headrace.bench import vllm_on_cpu as engine  # isort: skip
    import torch

    config = engine.make_config(str(place), **arguments)
    engine.form_groups(config)
    torch.use_deterministic_algorithms(True)
    model = engine.empty_model(config)
    torch.use_deterministic_algorithms(False)
    engine.fill(model, config)
    tensors = [*model.named_parameters(), *model.named_buffers()]
    return {
        name: (
            type(each),
            each.dtype,
            each.shape,
            each.data.reshape(-1).view(torch.uint8).numpy().tobytes(),
        )
        for name, each in tensors
    }


def expect_stock_parameters(folder, url, common, arguments):
    expected, actual = loaded(folder, common), loaded(url, common | arguments)
    assert expected.keys() == actual.keys() and len(expected) > 5
    assert [name for name in expected if actual[name] != expected[name]] == []


@pytest.fixture
def share_served(on_ranks, saved, serve):
    """Checks a load from a bucket, and returns the bytes served over the size of the weights."""

    def check(kind, layout, common=(), **settings):
        folder, common = saved(kind), LAYOUTS[layout] | dict(common)
        server = serve(root=folder.parents[1])
        arguments = ours(server.storage_options, **settings)
        size = 4 if "+" in layout else 2
        on_ranks(size, expect_stock_parameters, folder, f"s3://bucket/{kind}", common, arguments)
        weights = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        print(kind, layout, server.meter(), server.meter()["bytes_sent"] / weights, weights)
        return server.meter()["bytes_sent"] / weights

    return check


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        *(("llama", layout) for layout in ("tp", "pp", "tp+pp")),
        *(
            (kind, layout)
            for kind in ("tied", "gpt2", "fp8", "fp8-blocks")
            for layout in ("tp", "pp")
        ),
        *(
            (kind, layout)
            for kind in ("qwen3-moe", "deepseek", "fp8-moe")
            for layout in ("tp", "ep")
        ),
        *(("mixtral", layout) for layout in ("tp", "pp", "ep", "ep+pp")),
    ],
)
def test_parameters_equal_the_stock_loaders_and_each_byte_is_served_once(
    share_served, kind, layout
):
    assert 0.99 < share_served(kind, layout) <= 1.05


@pytest.mark.parametrize("layout", ["pp", "ep"])
def test_a_rank_by_itself_reads_no_other_ranks_layers_or_experts(share_served, layout):
    assert share_served("mixtral", layout, share=False) < {"pp": 1.05, "ep": 1.15}[layout]


def test_another_dtype(share_served):
    assert share_served("mixtral", "tp", {"dtype": "float32"}) <= 1.05


def test_two_hosts(share_served):
    assert share_served("mixtral", "tp", ranks_per_host=1) <= 1.05


@pytest.mark.parametrize("layout", ["tp", "pp"])
def test_whole_tensors_when_recording_is_off(share_served, layout):
    assert share_served("mixtral", layout, record=False) <= 1.05


def test_a_local_folder(on_ranks, saved):
    on_ranks(2, expect_stock_parameters, saved("llama"), saved("llama"), TP, ours())


def expect_refusal(url, arguments, message):
    with pytest.raises(Exception, match=message):
        loaded(url, arguments)


def test_a_missing_tensor_is_named_as_the_stock_loader_names_it(on_ranks, saved, tmp_path):
    from safetensors.torch import load_file, save_file

    tensors = load_file(saved("llama") / "model-00001-of-00003.safetensors")
    hr.download(saved("llama"), tmp_path, "config.json")
    save_file(tensors, tmp_path / "model.safetensors")
    for arguments in ({}, ours()):
        on_ranks(2, expect_refusal, tmp_path, TP | arguments, "not initialized.*model.norm.weight")


def test_mistakes_are_named(on_ranks, saved, serve):
    options = serve(root=saved("llama").parents[1]).storage_options
    for url, arguments, message in [
        ("s3://bucket/lama", ours(options), "s3://bucket/lama"),
        ("s3://bucket/", ours(options), "give the folder that holds the model"),
        ("s3://bucket/llama", ours(options, concurrency=4), "its keys are"),
        ("s3://bucket/llama", ours(options, record="no"), "true or false"),
        ("s3://bucket/llama", ours(options | {"session_token": "x"}), "to its log"),
    ]:
        on_ranks(1, expect_refusal, url, arguments, message)
