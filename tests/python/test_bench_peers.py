"""The JAX arms of the weights benchmark, the peers that are installed apart, and --device."""

import json
import os

import pytest


@pytest.fixture
def arms_of(cli, tmp_path):
    """Benchmarks a tiny model cut by columns, and returns the arms of the result."""

    def run(loaders, *args, ranks=2, **options):
        case = ["model:tiny", "--sharding", "tp-inner", "--ranks", ranks, "--repeats", 1]
        cli("bench", "weights", *case, "--loaders", loaders, "--out", tmp_path, *args, **options)
        return json.loads((tmp_path / "result.json").read_text())["cases"][0]["arms"]

    return run


def copies_read(arm):
    assert arm["status"] == "ok", arm
    [run] = arm["runs"]
    return sum(rank["bytes_read"] for rank in run["ranks"]) / run["logical_bytes"]


def test_the_jax_arm_reports_its_reads_where_no_server_counts(arms_of):
    [arm] = arms_of("headrace-jax", "--store", "local")
    assert copies_read(arm) == pytest.approx(1, abs=0.02)


def test_a_missing_peer_is_skipped_with_the_command_that_installs_it(arms_of, tmp_path):
    hidden = "import sys; sys.modules.update(orbax=None, runai_model_streamer=None)"
    (tmp_path / "sitecustomize.py").write_text(hidden)
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    ours, orbax, streamer = arms_of("headrace,orbax,streamer", ranks=1, env=env)
    assert [arm["status"] for arm in (ours, orbax, streamer)] == ["ok", "skipped", "skipped"]
    assert "pip install orbax-checkpoint" in orbax["message"]
    assert "pip install torch 'runai-model-streamer[s3]'" in streamer["message"]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["local", "builtin", "builtin-gcs"])
def test_orbax_verifies_and_reads_whole_rows_in_each_process(arms_of, store):
    pytest.importorskip("orbax.checkpoint", reason="install requirements-peers.txt")
    [arm] = arms_of("orbax", "--store", store)
    assert copies_read(arm) == pytest.approx(2, abs=0.05)


@pytest.mark.slow
def test_the_streamer_verifies_and_shares_its_reads(arms_of):
    pytest.importorskip("runai_model_streamer", reason="install requirements-peers.txt")
    [arm] = arms_of("streamer")
    assert copies_read(arm) == pytest.approx(1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("tls", ["false", "true"])
def test_crt_moves_the_bytes_of_a_load_and_of_a_save(arms_of, cli, tmp_path, tls):
    pytest.importorskip("awscrt", reason="install requirements-peers.txt")
    [arm] = arms_of("crt", "--tls", tls)
    assert (arm["role"], copies_read(arm)) == ("ceiling", 1)
    save = ["--operation", "save", "--ranks", 2, "--loaders", "crt", "--tls", tls]
    cli("bench", "checkpoint", "model:tiny", *save, "--repeats", 1, "--out", tmp_path)


@pytest.mark.slow
def test_cuda_without_a_gpu_is_named(arms_of):
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    ours, jax = arms_of("headrace,headrace-jax", "--device", "cuda", ranks=1, env=env, status=1)
    assert "torch sees no GPU" in ours["message"]
    assert jax["status"] == "skipped"


@pytest.mark.gpu
def test_weights_reach_the_gpu(arms_of):
    assert [arm["status"] for arm in arms_of("headrace,download", "--device", "cuda")] == ["ok"] * 2
