"""The plug-in in vLLM itself, against its stock loader. `make test-vllm` runs these."""

import functools
import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
from conftest import PROGRAM, ROOT
from rank_group import RankGroup
from vllm_worker import expect_same, filled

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
def offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_CACHE_ROOT", str(tmp_path_factory.mktemp("vllm")))
        patch.setenv("VLLM_HOST_IP", "127.0.0.1")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    preload = ["headrace.bench.vllm_on_cpu", "vllm.model_executor.models.mixtral"]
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
    from headrace.bench import vllm_on_cpu as engine

    config = engine.make_config(str(place), **arguments)
    engine.form_groups(config)
    return filled(config)


def expect_stock_parameters(folder, url, common, arguments):
    expect_same(loaded(url, common | arguments), loaded(folder, common))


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


def test_a_rank_by_itself_reads_no_other_ranks_layers_or_experts(share_served):
    assert share_served("llama", "pp", share=False) < 1.05
    assert share_served("mixtral", "ep", share=False) < 1.15  # Attention is cut by columns too.


def test_another_dtype(share_served):
    assert share_served("mixtral", "tp", {"dtype": "float32"}) <= 1.05


def test_two_hosts(share_served):
    assert share_served("mixtral", "tp", ranks_per_host=1) <= 1.05


@pytest.mark.parametrize("layout", ["tp", "pp"])
def test_whole_tensors_when_recording_is_off(share_served, layout):
    assert share_served("mixtral", layout, record=False) <= 1.05


def test_quantizing_while_loading(share_served):
    assert share_served("llama", "tp", {"quantization": "fp8"}) <= 1.05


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


def expect_stored_tensors_for_a_reload(folder, url, arguments):
    from headrace.bench import vllm_on_cpu as engine  # isort: skip
    import torch

    config = engine.make_config(url, **arguments)
    loader = engine.get_model_loader(config.load_config)
    given = dict(loader.get_all_weights(config.model_config, torch.nn.Module()))
    torch.testing.assert_close(given, stored_in(folder), rtol=0, atol=0)


def stored_in(folder):
    from safetensors.torch import load_file

    return {n: t for file in folder.glob("*.safetensors") for n, t in load_file(file).items()}


def test_a_reload_gets_whole_tensors_from_minio(on_ranks, saved, minio, cli, tmp_path):
    environment = {
        "AWS_ENDPOINT_URL": minio["endpoint_url"],
        "AWS_ACCESS_KEY_ID": minio["access_key_id"],
        "AWS_SECRET_ACCESS_KEY": minio["secret_access_key"],
    }
    cli("cp", f"{saved('llama')}/", "s3://test/llama/", env=os.environ | environment)
    check = expect_stored_tensors_for_a_reload
    on_ranks(1, with_environment, environment, check, saved("llama"), "s3://test/llama", ours())


def with_environment(variables, check, *arguments):
    with mock.patch.dict(os.environ, variables):
        check(*arguments)


def test_the_example_takes_vllm_serve_as_far_as_a_loaded_model(saved, loopback_only, tmp_path):
    """The real command, engine and processes, with a worker that ends where kernels are needed."""
    from vllm_models import save_tokenizer

    folder = shutil.copytree(saved("llama"), tmp_path / "bucket" / "llama")
    save_tokenizer(folder)
    # Another plug-in, so that each of vLLM's processes does without a GPU.
    (tmp_path / "cpu-0.dist-info").mkdir()
    (tmp_path / "cpu-0.dist-info" / "METADATA").write_text("Name: cpu\nVersion: 0\n")
    (tmp_path / "cpu-0.dist-info" / "entry_points.txt").write_text(
        "[vllm.general_plugins]\ncpu = vllm_worker:do_without_a_gpu\n"
    )
    output = loopback_only(f"""
        {PROGRAM} serve {tmp_path} --port 9000 &
        export AWS_ENDPOINT_URL=http://127.0.0.1:9000 AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b
        export VLLM_TARGET_DEVICE=cpu VLLM_CPU_OMP_THREADS_BIND=nobind STOCK_MODEL={folder}
        export PATH={Path(sys.executable).parent}:$PATH
        export PYTHONPATH=$PYTHONPATH:{Path(__file__).parent}:{tmp_path}
        {ROOT}/examples/serve_vllm.sh s3://bucket/llama --enforce-eager \\
            --worker-cls vllm_worker.LoadingWorker 2>&1 || true
    """)
    for rank in (0, 1):
        assert f"rank {rank} holds the stock loader's parameters" in output, output


def test_the_benchmarks_arms_verify(loopback_only, tmp_path):
    loopback_only(
        f"HEADRACE_PYTHON={sys.executable} {PROGRAM} bench weights model:tiny --ranks 2 "
        f"--repeats 1 --sharding tp --loaders headrace-vllm,vllm,vllm-streamer --out {tmp_path}"
    )
    [case] = json.loads((tmp_path / "result.json").read_text())["cases"]
    assert [arm["status"] for arm in case["arms"]] == ["ok"] * 3
