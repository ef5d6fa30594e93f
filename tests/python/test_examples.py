"""The examples that start from the benchmark, run as their headers say."""

import os
import subprocess
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture
def script(tmp_path):
    def run(name, *args, environment=()):
        path = f"{Path(PROGRAM).parent}:{os.environ['PATH']}"
        return subprocess.run(
            [EXAMPLES / name, *args],
            cwd=tmp_path,
            env={**os.environ, "PATH": path, **dict(environment)},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def test_bucket_or_loader_names_the_limit(cli, serve, script):
    store = serve()
    cli("prepare", "model:tiny", store.bucket / "model")
    done = script("bucket_or_loader.sh", "s3://bucket/model/", environment=store.environment)
    assert done.returncode == 0, done.stderr
    assert "at list prices" in done.stderr
    assert "of ceiling" in done.stdout
    assert "The limit is" in done.stdout


@pytest.mark.slow
def test_the_gate_fails_a_slower_loader(script, tmp_path):
    old = EXAMPLES / "my_loader.py"
    slower = tmp_path / "slower.py"
    slower.write_text(
        "import runpy, time\n"
        f"fast = runpy.run_path({str(old)!r})['load']\n"
        "def load(url, slices):\n"
        "    time.sleep(0.15)\n"
        "    return fast(url, slices)\n"
    )
    done = script("gate_in_ci.sh", old, slower, "model:tiny")
    assert done.returncode == 1, done.stderr
    assert "B against A: slower" in done.stdout
