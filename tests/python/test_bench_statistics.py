"""Whether the benchmark's verdicts can be trusted, on real runs of this build."""

import json
import sys

import pytest
from conftest import PROGRAM

# A real worker, whose every run takes longer by a factor.
SLOWED_WORKER = """
import subprocess, sys, time
worker = subprocess.Popen([sys.argv[1], "worker"], stdin=-1, stdout=-1, text=True)
for line in sys.stdin:
    line = line.replace('"loader":""', '"loader":"headrace"')
    start = time.perf_counter()
    print(line, end="", file=worker.stdin, flush=True)
    reply = worker.stdout.readline()
    if '"run"' in line:
        time.sleep((time.perf_counter() - start) * (float(sys.argv[2]) - 1) + 1e-6)
    print(reply, end="", flush=True)
"""


@pytest.fixture
def verdict(cli, tmp_path):
    """Benchmarks two arms, and says how the second fares."""

    def run(a, b, **keys):
        case = {"workload": "weights", "source": "model:tiny", **keys}
        case["loaders"] = [a | {"name": "a"}, b | {"name": "b"}]
        (tmp_path / "suite.yaml").write_text(json.dumps({"cases": [case]}))
        cli("run", tmp_path / "suite.yaml", "--out", tmp_path)
        return cli("compare", tmp_path, "--arms", "a,b").stdout.splitlines()[0].partition(": ")[2]

    return run


def test_detect_goes_past_the_repeats_and_says_what_it_chose(cli, tmp_path):
    args = ["--loaders", "headrace", "--repeats", 2, "--detect", "1000%", "--out", tmp_path]
    card = cli("bench", "weights", "model:tiny", *args).stdout
    [arm] = json.loads((tmp_path / "result.json").read_text())["cases"][0]["arms"]
    assert len(arm["runs"]) >= 10
    assert f"These {len(arm['runs'])} runs would show a slowdown of 1000%" in card


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_build_is_seldom_found_to_differ_from_itself(verdict):
    verdicts = [verdict({"loader": "headrace"}, {"loader": "headrace"}) for _ in range(100)]
    alarms = 100 - verdicts.count("no detectable difference")
    print(alarms, "false alarms")
    # At the promised 1%, five or more come once in 300 tries.
    assert alarms <= 4


@pytest.mark.slow
@pytest.mark.timeout(3600)  # The noisier the machine, the more runs `detect` adds.
def test_detect_catches_the_slowdown_that_it_was_asked_for(verdict):
    def slowed(factor):
        return {"command": [sys.executable, "-IS", "-c", SLOWED_WORKER, str(PROGRAM), str(factor)]}

    verdicts = [verdict(slowed(1), slowed(1.05), detect=5) for _ in range(10)]
    print(verdicts)
    # At the 95% that it aims for, three or more misses come once in 90 tries.
    assert verdicts.count("slower") >= 8
