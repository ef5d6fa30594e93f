"""The weights benchmark, run as users run it."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import PROGRAM, ROOT
from safetensors import safe_open
from safetensors.torch import load_file, save_file


@pytest.fixture
def bench(cli, tmp_path):
    """Runs `bench weights`, and returns the finished process and the cases of its result."""

    def run(*args, source="model:tiny", status=0):
        common = ["--repeats", 1, "--ranks", 2, "--out", tmp_path / "out"]
        done = cli("bench", "weights", source, *common, *args, status=status)
        result = tmp_path / "out" / "result.json"
        return done, json.loads(result.read_text())["cases"] if result.exists() else None

    return run


@pytest.fixture(scope="module")
def tiny(cli, tmp_path_factory):
    """The tiny model in one file, as `safetensors` writes it."""
    shards, folder = tmp_path_factory.mktemp("shards"), tmp_path_factory.mktemp("tiny")
    cli("prepare", "model:tiny", shards)
    tensors = {}
    for shard in shards.glob("*.safetensors"):
        tensors |= load_file(shard)
    save_file(tensors, folder / "model.safetensors")
    return folder


def script_arm(tmp_path, on_run):
    """An arm that answers every message with {} and runs `on_run` at the barrier."""
    script = tmp_path / "worker.py"
    script.write_text(
        "import json, os, subprocess, sys, time\n"
        "for line in sys.stdin:\n"
        f"    if json.loads(line)['op'] == 'run': {on_run}\n"
        "    print(json.dumps({'digests': {}}), flush=True)\n"
    )
    return ["--arm", json.dumps({"name": "mine", "command": [sys.executable, str(script)]})]


def processes_mentioning(text):
    return subprocess.run(["pgrep", "-f", str(text)], capture_output=True, check=False).stdout


def test_every_sharding_reads_each_byte_once(bench):
    done, cases = bench("--sharding", "replicated,fsdp,tp-inner,tp", "--ranks", 4)
    assert len(cases) == 4
    for case in cases:
        assert [arm["status"] for arm in case["arms"]] == ["ok", "ok"]
        run = case["arms"][0]["runs"][0]
        # Every rank reads the header, which is a noticeable part of so small a model.
        assert run["logical_bytes"] <= run["store"]["bytes"] <= 1.1 * run["logical_bytes"]
        for rank in run["ranks"]:
            assert rank["reported_bytes_read"] == rank["bytes_read"]
            assert rank["reported_num_reads"] == rank["num_reads"]
    assert "of ceiling" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize("path", [["--staged", "true"], ["--dtype", "FP32,float16"]])
def test_the_path_of_a_gpu_verifies_and_reads_each_byte_once(bench, path):
    _, cases = bench("--sharding", "replicated,tp-inner", *path)
    for case in cases:
        run = case["arms"][0]["runs"][0]
        assert run["store"]["bytes"] == pytest.approx(run["logical_bytes"], rel=0.05)


def test_converted_tensors_are_those_that_torch_makes(bench, tiny, tmp_path):
    arms = ["--loaders", "headrace,headrace-torch,download", "--ranks", 1]
    bench(*arms, "--dtype", "fp16", "--capture-digests", tmp_path, source=tiny)
    digests = json.loads((tmp_path / "host-0.json").read_text())["sha256"]
    for name, tensor in load_file(tiny / "model.safetensors").items():
        assert list(digests[name].values()) == [hashlib.sha256(tensor.half().numpy()).hexdigest()]


def test_a_dtype_that_nothing_converts_to_is_refused(bench):
    assert "choose from bfloat16" in bench("--dtype", "int8", status=2)[0].stderr


def test_a_card_says_that_time_is_dilated_and_what_was_in_flight(bench):
    done, _ = bench("--profile", "s3-dilated", "--loaders", "headrace")
    assert "time is dilated 10 times" in done.stdout
    assert "peak in flight" in done.stdout


def test_python_arms_and_the_examples_verify(bench):
    _, [case] = bench("--loaders", "headrace-torch,download", "--sharding", "tp")
    assert [arm["status"] for arm in case["arms"]] == ["ok", "ok"]
    function = {"function": f"{ROOT}/examples/my_loader.py:load"}
    command = {"command": [sys.executable, f"{ROOT}/examples/my_worker.py"]}
    arms = ["--arm", json.dumps(function), "--arm", json.dumps(command)]
    _, [case] = bench("--store", "local", "--sharding", "tp-inner", *arms)
    assert [arm["status"] for arm in case["arms"]] == ["ok"] * 4
    unknown = case["arms"][-1]["runs"][0]
    assert unknown["store"] is None
    assert unknown["ranks"][0]["bytes_read"] is None


def test_workers_are_replaced_and_each_warms_up(cli, tmp_path):
    starts = tmp_path / "starts"
    worker = [sys.executable, f"{ROOT}/examples/my_worker.py"]
    arm = {"command": ["sh", "-c", 'echo $$ >> "$0"; exec "$@"', str(starts), *worker]}
    args = ["--ranks", 1, "--store", "local", "--loaders", "ceiling", "--arm", json.dumps(arm)]
    args += ["--repeats", 3, "--runs-per-worker", 2, "--out", tmp_path / "out"]
    assert "10 runs" in cli("bench", "weights", "model:tiny", *args, "--dry-run").stdout
    cli("bench", "weights", "model:tiny", *args)
    [case] = json.loads((tmp_path / "out" / "result.json").read_text())["cases"]
    assert [len(arm["runs"]) for arm in case["arms"]] == [3, 3]
    assert len(set(starts.read_text().split())) == 2


def test_digests_are_those_of_the_reference_reader(bench, tiny, tmp_path):
    bench("--ranks-per-host", 1, "--capture-digests", tmp_path / "digests", source=tiny)
    captured = json.loads((tmp_path / "digests" / "host-1.json").read_text())["sha256"]
    with safe_open(tiny / "model.safetensors", "pt") as file:
        shard = file.get_tensor("lm_head.weight").chunk(2)[1]
    digest = hashlib.sha256(shard.view(torch.uint8).numpy().data).hexdigest()
    assert list(captured["lm_head.weight"].values()) == [digest]


def test_reference_digests_name_the_tensor_that_changed(bench, tiny, tmp_path):
    digests = tmp_path / "digests"
    done, _ = bench("--reference-digests", digests, source=tiny, status=1)
    assert "host-0.json" in done.stdout
    bench("--capture-digests", digests, source=tiny)
    bench("--reference-digests", digests, source=tiny)

    data = bytearray((tiny / "model.safetensors").read_bytes())
    data[-1] ^= 1
    (tmp_path / "model.safetensors").write_bytes(data)
    with safe_open(tmp_path / "model.safetensors", "np") as file:
        last = file.offset_keys()[-1]
    done, [case] = bench("--reference-digests", digests, source=tmp_path, status=1)
    assert f"differ from the reference in {last}" in done.stdout
    assert case["arms"][0]["runs"] == []


def test_a_spec_from_prepare_drives_plan_and_bench(cli, bench, tiny, tmp_path):
    spec = tmp_path / "spec.json"
    cli("prepare", tiny, tiny, "--sharding", "tp", "--ranks", 2, "--sharding-out", spec)
    plan = json.loads(cli("plan", tiny, "--sharding", spec, "--ranks", 2, "--json").stdout)
    _, [case] = bench("--sharding", spec, source=tiny)
    assert plan["logical_bytes"] == case["arms"][0]["runs"][0]["logical_bytes"]
    assert plan["bytes_read"] == plan["logical_bytes"]


@pytest.mark.parametrize(
    ("on_run", "cause"),
    [
        ("sys.exit('out of ideas')", "exited with status 1; it last wrote: out of ideas"),
        ("os.kill(os.getpid(), 9)", "died of signal 9"),
        (
            "subprocess.run([sys.executable, '-c', 'import time; time.sleep(99)', __file__])",
            "`timeout`",
        ),
        ("pass", "did not load"),
    ],
)
def test_a_bad_worker_fails_only_its_arm(bench, tmp_path, on_run, cause):
    done, [case] = bench("--timeout", "2s", *script_arm(tmp_path, on_run), status=1)
    assert [arm["status"] for arm in case["arms"]] == ["ok", "ok", "failed"]
    assert case["arms"][2]["runs"] == []
    assert cause in done.stdout
    assert not processes_mentioning(tmp_path / "worker.py")


def test_an_interrupted_suite_keeps_its_cases_and_resumes(cli, tmp_path):
    flag = tmp_path / "reached"
    hang_once = f"test -e {flag} || {{ touch {flag}; sleep 99; }}; exec {sys.executable} "
    slow = {"name": "mine", "command": hang_once + f"{ROOT}/examples/my_worker.py"}
    cases = [{"name": "first"}, {"name": "second", "loaders": [slow]}]
    suite = tmp_path / "suite.yaml"
    defaults = {"workload": "weights", "source": "model:tiny", "store": "local", "repeats": 1}
    suite.write_text(json.dumps({**defaults, "cases": cases}))
    with subprocess.Popen([PROGRAM, "run", suite, "--out", tmp_path]) as process:
        while not flag.exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert not processes_mentioning(flag)
    [first] = json.loads((tmp_path / "result.json").read_text())["cases"]

    cli("run", suite, "--out", tmp_path, "--resume")
    kept, second = json.loads((tmp_path / "result.json").read_text())["cases"]
    assert kept == first
    assert second["arms"][0]["status"] == "ok"


def test_bad_input_gets_one_line_and_status_2(bench, cli, tiny, tmp_path):
    (tmp_path / "model.safetensors").write_bytes((tiny / "model.safetensors").read_bytes()[:-9])
    for source, args, cause in [
        (tmp_path, [], "model.safetensors"),
        (tmp_path / "absent", [], "absent"),
        ("model:tiny", ["--sharding", "fdsp"], "fsdp"),
        ("model:tiny", ["--ranks-per-hots", 1], "--ranks-per-host"),
        ("model:tiny", ["--store", "local", "--profile", "s3"], "built-in store"),
    ]:
        done, _ = bench(*args, source=source, status=2)
        assert cause in done.stderr
        assert len(done.stderr.splitlines()) == 1
    assert "bench" in cli("bnech", status=2).stderr


def test_a_tier_that_cannot_fit_says_what_it_needs(cli, tmp_path):
    args = ["--only", "llama3-405b/fsdp", "--set", "sharding=fsdp,replicated", "--out", tmp_path]
    assert "GB of memory" in cli("run", "weights", *args, status=2).stderr


def test_fixtures_can_be_listed_and_removed(cli, bench, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    assert "requests" in bench("--dry-run")[0].stdout
    assert "model-tiny" not in cli("cache").stdout
    bench()
    assert "model-tiny" in cli("cache").stdout
    cli("cache", "--remove", "nothing", status=2)
    assert "model-tiny" not in cli("cache", "--remove", "model-*").stdout
    assert not list(Path(os.environ["HEADRACE_CACHE"]).rglob("*.safetensors"))


@pytest.mark.slow
def test_transformers_builds_the_model_with_either_loader(bench):
    arms = ["--loaders", "headrace-transformers,transformers"]
    _, [case, other] = bench(*arms, "--sharding", "tp,tp-inner")
    for arm in case["arms"]:
        assert arm["status"] == "ok", arm["message"]
        [run] = arm["runs"]
        assert run["logical_bytes"] <= run["store"]["bytes"] <= 1.05 * run["logical_bytes"]
    assert all("shards only as" in arm["message"] for arm in other["arms"])
