"""torchrun and Ray on hosts that share no network stack or memory, with MinIO on a third."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch
from conftest import PROGRAM
from network import Network
from states import noise

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

WORKERS = ("first", "second")
ENVIRONMENT = {
    "AWS_ENDPOINT_URL": "http://store:9000",
    "AWS_ACCESS_KEY_ID": "headrace",
    "AWS_SECRET_ACCESS_KEY": "headrace-secret",
    "AWS_REGION": "us-east-1",
    "HEADRACE_CACHE": "/run/cache",
    # An earlier test's private Ray leaves this at 0, with which no node joins another host.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_TMPDIR": "/run",
    "TMPDIR": "/run",
    "OMP_NUM_THREADS": "1",
}
RAY = Path(sys.executable).parent / "ray"
WEIGHT_BYTES = 64 << 20

# Each rank leaves what came of its load in a file.
LOAD = """
import datetime, os, pathlib, sys
import safetensors.torch, torch, torch.distributed as dist
import headrace as hr, headrace.torch as hrt
folder, seconds = pathlib.Path(sys.argv[1]), int(sys.argv[2])
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=seconds))
dist.barrier()
try:
    got = hrt.load("s3://test/w.safetensors", group=group, storage_options={"timeout": seconds})
    is_equal = torch.equal(got["w"], safetensors.torch.load_file(folder / "w.safetensors")["w"])
    outcome = "equal" if is_equal else "different"
except hr.Error as error:
    outcome = f"{type(error).__name__}: {error}"
(folder / f"outcome-{dist.get_rank()}").write_text(outcome)
os._exit(0)
"""


def wait_until(is_done, processes):
    """Fails if one of the processes ends first."""
    while True:
        has_ended = any(process.poll() is not None for process in processes)
        if is_done():
            return
        assert not has_ended
        time.sleep(0.02)


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path, ["store", *WORKERS], ENVIRONMENT) as network:
        data = tmp_path / "minio"
        (data / "test").mkdir(parents=True)
        settings = {
            "HOME": str(tmp_path),
            "MINIO_ROOT_USER": ENVIRONMENT["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        minio = os.environ["HEADRACE_TEST_MINIO"], "server", "--quiet", data
        server = network.hosts["store"].start(*minio, environment=settings)
        url = ENVIRONMENT["AWS_ENDPOINT_URL"] + "/minio/health/cluster"
        ask = sys.executable, "-c", f"import urllib.request as u; u.urlopen({url!r})"
        first = network.hosts["first"]
        wait_until(lambda: first.start(*ask, stderr=subprocess.DEVNULL).wait() == 0, [server])
        yield network
    server.wait()


def start_torchrun(network, ranks_per_host, *command):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2"]
    torchrun += [f"--nproc-per-node={ranks_per_host}", "--master-addr=first", "--master-port=29500"]
    return [
        network.hosts[name].start(*torchrun, f"--node-rank={node}", *command)
        for node, name in enumerate(WORKERS)
    ]


def start_ray(network, cpus):
    for name in WORKERS:
        role = ["--head", "--include-dashboard=false", "--disable-usage-stats"]
        role = role if name == "first" else ["--address=first:6379"]
        sizes = f"--num-cpus={cpus}", f"--object-store-memory={300 << 20}"
        host = network.hosts[name]
        host.run(RAY, "start", *role, *sizes, f"--node-ip-address={host.address}")


@pytest.fixture(params=["job", "ray"])
def bench(request, network, tmp_path):
    """Runs a benchmark on both hosts, and returns its cases once every arm has verified."""

    def bench(*arguments, ranks_per_host):
        command = [PROGRAM, "bench", *arguments, "--store=s3://test", "--repeats=1"]
        command += [f"--launcher={request.param}", "--out", tmp_path / "out"]
        if request.param == "job":
            agents = start_torchrun(network, ranks_per_host, *command)
            assert [agent.wait() for agent in agents] == [0, 0]
        else:
            start_ray(network, ranks_per_host)
            command += [f"--ranks={2 * ranks_per_host}"]
            network.hosts["first"].run(*command, environment={"RAY_ADDRESS": "first:6379"})
        cases = json.loads((tmp_path / "out" / "result.json").read_text())["cases"]
        for case in cases:
            assert all(name in " ".join(case["notes"]) for name in WORKERS)
            for arm in case["arms"]:
                assert arm["status"] == "ok", arm
                hosts = [rank["host"] for rank in arm["runs"][0]["ranks"]]
                assert hosts == [0] * ranks_per_host + [1] * ranks_per_host
        return cases

    return bench


def times_read(arm):
    [run] = arm["runs"]
    return sum(rank["bytes_read"] for rank in run["ranks"]) / run["logical_bytes"]


def test_weights(bench):
    flags = "--sharding=replicated", "--loaders=headrace,headrace-torch"
    [case] = bench("weights", "model:tiny", *flags, ranks_per_host=2)
    assert list(map(times_read, case["arms"])) == pytest.approx([2, 1], rel=0.05)


def test_checkpoints(bench):
    flags = "--layers=1", "--operation=save,load", "--loaders=headrace,headrace-torch"
    _, load = bench("checkpoint", "model:mini", *flags, ranks_per_host=1)
    assert list(map(times_read, load["arms"])) == pytest.approx([1, 1], rel=0.05)


def test_images(bench):
    [case] = bench("ingest", "images:256", "--loaders=headrace", ranks_per_host=1)
    [run] = case["arms"][0]["runs"]
    assert run["samples"] == 256


def test_ray_data_feeds_trainers_on_both_hosts(network, tmp_path):
    start_ray(network, cpus=2)
    command = [PROGRAM, "bench", "ingest", "images:256", "--store=s3://test", "--repeats=1"]
    command += ["--trainer=ray", "--loaders=headrace-ray", "--ranks=3", "--out", tmp_path / "out"]
    network.hosts["first"].run(*command, environment={"RAY_ADDRESS": "first:6379"})
    [case] = json.loads((tmp_path / "out" / "result.json").read_text())["cases"]
    assert [run["samples"] for run in case["arms"][0]["runs"]] == [256]


class SharedLoad:
    """Two ranks on each host load the same weights."""

    def __init__(self, network, folder):
        self._network, self._folder, self._store = network, folder, network.hosts["store"]
        file = folder / "w.safetensors"
        safetensors.torch.save_file({"w": noise(torch.uint8, 1024, WEIGHT_BYTES // 1024)}, file)
        network.hosts["first"].run(PROGRAM, "cp", file, "s3://test/")

    def start(self, timeout):
        self._before = self._store.bytes_sent()
        command = sys.executable, "-c", LOAD, self._folder, timeout
        self._agents = start_torchrun(self._network, 2, *command)

    def times_sent(self):
        return (self._store.bytes_sent() - self._before) / WEIGHT_BYTES

    def start_and_cut(self, name, timeout):
        slow_link = "tc qdisc add dev eth0 root tbf rate 100mbit burst 256kb latency 100ms"
        self._store.run(*slow_link.split())
        self.start(timeout)
        wait_until(lambda: self.times_sent() > 0.2, self._agents)
        self._network.cut(name)
        assert self.times_sent() < 0.9

    def outcomes(self):
        files = [self._folder / f"outcome-{rank}" for rank in range(4)]
        wait_until(lambda: all(file.exists() and file.read_text() for file in files), self._agents)
        return [file.read_text() for file in files]


@pytest.fixture
def load(network, tmp_path):
    return SharedLoad(network, tmp_path)


def test_hosts_read_for_each_other(load, network):
    load.start(timeout=120)
    assert load.outcomes() == ["equal"] * 4
    assert 1 <= load.times_sent() <= 1.05
    assert network.hosts["second"].bytes_sent() > 0.3 * WEIGHT_BYTES


@pytest.mark.parametrize("name", ["store", "second"])
def test_a_load_outlasts_a_short_cut(load, network, name):
    load.start_and_cut(name, timeout=120)
    time.sleep(5)
    network.connect(name)
    assert load.outcomes() == ["equal"] * 4


@pytest.mark.parametrize("name", ["store", "second"])
def test_a_lasting_cut_is_an_error_on_every_rank(load, name):
    load.start_and_cut(name, timeout=15)
    for outcome in load.outcomes():
        assert outcome.startswith("UnavailableError")
