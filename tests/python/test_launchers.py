"""The benchmarks under Ray, torchrun and Slurm's variables, on one machine."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from conftest import PROGRAM

# Two nodes of two CPUs, and a head node that takes no work.
RAY_NODES = """
import sys
from ray.cluster_utils import Cluster
from headrace.bench import ray_cluster
ray_cluster.keep_on_loopback()
cluster = Cluster()
for cpus in (0, 2, 2):
    cluster.add_node(num_cpus=cpus, object_store_memory=100 << 20, include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@pytest.fixture
def weights(tmp_path):
    """The arguments that benchmark a tiny model into `tmp_path`."""
    return ["bench", "weights", "model:tiny", "--repeats", "1", "--out", str(tmp_path)]


@pytest.fixture
def bucket(serve):
    """A store that the harness does not run, and the environment that leads to it."""
    server = serve()
    server.env = {**os.environ, **server.environment}
    return server


@pytest.fixture(scope="module")
def ray_address():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", RAY_NODES], **pipes) as nodes:
        yield nodes.stdout.readline().strip()
        nodes.stdin.close()


def cases_in(folder):
    return json.loads((folder / "result.json").read_text())["cases"]


def check_runs(case, hosts):
    """Every arm verified, and was measured on each of its ranks."""
    for arm in case["arms"]:
        assert arm["status"] == "ok", arm
        [run] = arm["runs"]
        assert [rank["host"] for rank in run["ranks"]] == hosts
        assert run["seconds"] == max(rank["seconds"] for rank in run["ranks"])
        assert all(rank["cpu_seconds"] > 0 for rank in run["ranks"])
        assert all(rank["peak_rss_bytes"] is not None for rank in run["ranks"])


def script_arm(tmp_path, on_run):
    """An arm whose ranks wait for ever at the barrier, after `on_run`."""
    script = tmp_path / "stuck.py"
    script.write_text(
        "import json, os, sys, time\n"
        "rank = json.loads(input())['rank']\n"
        "print('{}', flush=True)\n"
        "while json.loads(input())['op'] != 'run': print('{}', flush=True)\n"
        f"{on_run}\n"
        "time.sleep(600)\n"
    )
    return ["--arm", json.dumps({"name": "stuck", "command": [sys.executable, str(script)]})]


def still_running(tmp_path):
    found = subprocess.run(["pgrep", "-f", tmp_path / "stuck.py"], capture_output=True, check=False)
    return bool(found.stdout)


def test_a_private_ray_runs_a_sweep_on_the_built_in_store(cli, weights, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    options = ["--ranks", 2, "--ranks-per-host", 1, "--sharding", "fsdp,tp-inner"]
    cli(*weights, "--launcher", "ray", *options, env=env)
    for case in cases_in(tmp_path):
        check_runs(case, hosts=[0, 1])
        assert "under Ray" in case["notes"][-1]
        for rank in case["arms"][0]["runs"][0]["ranks"]:
            assert rank["reported_bytes_read"] == rank["bytes_read"] > 0


def test_slurm_tasks_meet_and_a_death_ends_only_its_arm(weights, bucket, tmp_path):
    dying = script_arm(tmp_path, "if rank == 1: sys.exit(3)")
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "127.0.0.[1-2]"}
    step |= {"MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    tasks = [
        subprocess.Popen(
            [PROGRAM, *weights, "--store", "s3://bucket", *dying],
            env=bucket.env | step | {"SLURM_PROCID": task, "SLURM_NODEID": task},
            stdout=subprocess.PIPE,
        )
        for task in "01"
    ]
    cards = [task.communicate()[0] for task in tasks]
    assert [task.returncode for task in tasks] == [1, 0]
    assert cards[0] and not cards[1]
    [case] = cases_in(tmp_path)
    assert "rank 1 exited with status 3" in case["arms"].pop()["message"]
    check_runs(case, hosts=[0, 1])
    assert not still_running(tmp_path)
    assert not [path for path in bucket.bucket.rglob("*") if path.is_file()]


def test_a_job_launcher_outside_a_job_is_refused(cli, weights):
    assert "torchrun --no-python" in cli(*weights, "--launcher", "job", status=2).stderr


def test_a_wrong_ray_address_is_named(cli, weights):
    env = os.environ | {"RAY_ADDRESS": f"127.0.0.1:{free_port()}"}
    done = cli(*weights, "--launcher", "ray", env=env, status=1)
    assert "no Ray cluster answers at RAY_ADDRESS=127.0.0.1" in done.stderr


@pytest.mark.slow
def test_torchrun_gives_the_ranks(weights, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    loaders = ["--loaders", "headrace,headrace-torch"]
    subprocess.run([*torchrun, *meeting, "--no-python", PROGRAM, *weights, *loaders], check=True)
    [case] = cases_in(tmp_path)
    assert case["params"]["launcher"] == "job"
    check_runs(case, hosts=[0, 0])


@pytest.mark.slow
def test_ranks_are_grouped_by_ray_node(cli, weights, bucket, ray_address, tmp_path):
    loaders = ["--loaders", "headrace,headrace-torch,headrace-jax"]
    options = ["--ranks", 4, "--sharding", "tp-inner", "--store", "s3://bucket", *loaders]
    cli(*weights, "--launcher", "ray", *options, env=bucket.env | {"RAY_ADDRESS": ray_address})
    [case] = cases_in(tmp_path)
    assert case["params"]["ranks_per_host"] == 2
    check_runs(case, hosts=[0, 0, 1, 1])
    assert case["arms"][0]["runs"][0]["store"] is None


@pytest.mark.slow
def test_several_nodes_need_a_real_store(cli, weights, ray_address):
    env = os.environ | {"RAY_ADDRESS": ray_address}
    done = cli(*weights, "--launcher", "ray", "--ranks", 4, env=env, status=2)
    assert "2 hosts" in done.stderr
    assert "--store URL" in done.stderr


@pytest.mark.slow
def test_a_group_that_cannot_be_placed_fails_within_a_minute(cli, weights, ray_address):
    env = os.environ | {"RAY_ADDRESS": ray_address}
    done = cli(*weights, "--launcher", "ray", "--ranks", 8, env=env, status=1, timeout=60)
    assert "could not place 1 x (8 CPU)" in done.stderr
    assert "2 x (2 CPU)" in done.stderr


@pytest.mark.slow
def test_ctrl_c_leaves_no_worker_or_object(weights, bucket, ray_address, tmp_path):
    started = tmp_path / "started"
    stuck = script_arm(tmp_path, f"open({str(started)!r}, 'w')")
    options = ["--launcher", "ray", "--ranks", "4", "--store", "s3://bucket", *stuck]
    env = bucket.env | {"RAY_ADDRESS": ray_address}
    with subprocess.Popen([PROGRAM, *weights, *options], env=env) as harness:
        while not started.exists():
            assert harness.poll() is None
            time.sleep(0.05)
        harness.send_signal(signal.SIGINT)
        assert harness.wait(30) == 128 + signal.SIGINT
    assert not still_running(tmp_path)
    assert not [path for path in bucket.bucket.rglob("*") if path.is_file()]
