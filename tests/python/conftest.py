"""Fixtures shared by the Python tests."""

import functools
import importlib.metadata
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from rank_group import RankGroup
from served import Served

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("HEADRACE_PROGRAM", str(ROOT / "build" / "headrace"))


def pytest_configure():
    """In torch 2.6, DCP has no `no_dist` argument, and works alone whenever there is no group."""
    if importlib.metadata.version("torch").startswith("2.6."):
        import torch.distributed.checkpoint as dcp

        def alone(function, *args, no_dist=False, **options):
            return function(*args, **options)

        for name in ("save", "async_save", "load"):
            setattr(dcp, name, functools.partial(alone, getattr(dcp, name)))


def pytest_runtest_setup(item):
    for mark in item.iter_markers("torch_from"):
        import torch

        if torch.__version__ < mark.args[0]:
            pytest.skip(f"tests a feature of torch {mark.args[0]}")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Hides the developer's own credentials and cache, and keeps clients off metadata servers."""
    home = tmp_path_factory.mktemp("settings")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_")):
                patch.delenv(name)
        patch.setenv("AWS_CONFIG_FILE", str(home / "config"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "credentials"))
        patch.setenv("CLOUDSDK_CONFIG", str(home / "gcloud"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("VLLM_NO_USAGE_STATS", "1")
        patch.setenv("HEADRACE_CACHE", str(home / "cache"))
        if Path(__file__).parent.name == "python":  # The GPU kit has set a path of its own.
            patch.setenv("PYTHONPATH", str(ROOT / "python"))
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and so would every process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def cli():
    """Runs the program, checks its exit status and returns the finished process."""

    def run(*args, status=0, under=(), **options):
        command = [*under, PROGRAM, *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def on_all_ranks(tmp_path_factory):
    """Calls a function of a test module on each of four ranks of a gloo group."""
    group = RankGroup(tmp_path_factory.mktemp)
    yield group
    group.close()


@pytest.fixture
def one_torch_thread():
    """On a busy machine, torch's threads spend longer waiting for each other than working."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def serve(tmp_path_factory):
    """Starts built-in stores that last until the end of the test."""
    started = []

    def start(profile="loopback", faults="", tls=False, root=None):
        folder = tmp_path_factory.mktemp("served")
        started.append(Served(PROGRAM, folder, profile, faults, tls, root))
        return started[-1]

    yield start
    for server in started:
        if server.process.returncode is None:
            server.stop()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """A real S3 server on loopback with the bucket "test". Yields its `storage_options`."""
    program = os.environ.get("HEADRACE_TEST_MINIO")
    if not program:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("HEADRACE_TEST_MINIO names no MinIO program; `make test` installs one")
    folder = tmp_path_factory.mktemp("minio")
    (folder / "data" / "test").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = {
        "endpoint_url": f"http://{address}",
        "access_key_id": "headrace",
        "secret_access_key": "headrace-secret",
    }
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": options["access_key_id"],
        "MINIO_ROOT_PASSWORD": options["secret_access_key"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [program, "server", "--quiet", "--address", address, folder / "data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while not _answers(f"http://{address}/minio/health/cluster"):
                assert server.poll() is None, "MinIO did not start"
                time.sleep(0.05)
            yield options
        finally:
            server.kill()


def _answers(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


@pytest.fixture(scope="session")
def loopback_only():
    """Runs a shell script with no network but loopback, and ends all that it started."""

    def run(script, status=0):
        isolate = "unshare --map-root-user --net --pid --mount-proc --kill-child"
        command = [*isolate.split(), "bash", "-ec", f"ip link set lo up\n{script}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run
