"""`compare` and `report`, on results that the tests write and on real ones."""

import csv
import io
import json
import random
import re

import pytest
from scipy.stats import mannwhitneyu

STEADY = [1.00, 1.01, 0.99, 1.02, 0.98, 1.005, 0.995]


def arm(seconds, loader="headrace", requests=100):
    rank = {"rank": 0, "host": 0, "bytes_read": 10**9, "num_reads": requests}
    runs = [{"seconds": each, "logical_bytes": 10**9, "ranks": [rank]} for each in seconds]
    return {"loader": loader, "status": "ok", "runs": runs}


def case(*arms, name="model", **more):
    return {"name": name, "workload": "weights", "params": {}, "arms": arms, **more}


def scaled(factor):
    return [factor * each for each in STEADY]


@pytest.fixture
def result(tmp_path):
    def write(*cases, environment=None):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps({"schema": 1, "environment": environment or {}, "cases": cases}))
        return path

    return write


@pytest.mark.parametrize(
    ("after", "verdict", "status"),
    [
        (scaled(1.15), "slower", 1),
        (scaled(1.09), "slower", 0),
        (scaled(0.8), "faster", 0),
        (STEADY[::-1], "no detectable difference", 0),
        ([1.0], "too few runs", 0),
        ([2.0], "too few runs", 1),
    ],
)
def test_verdicts_and_the_gate(cli, result, after, verdict, status):
    a, b = result(case(arm(STEADY))), result(case(arm(after)))
    assert cli("compare", a, b).stdout.splitlines()[0] == f"B against A: {verdict}"
    cli("compare", a, b, "--fail-on-regression", "10%", status=status)


@pytest.mark.parametrize("runs", [7, 20, 40])
def test_p_values_agree_with_scipy(cli, result, runs):
    rng = random.Random(runs)
    a, b = ([rng.uniform(low, 2) for _ in range(runs)] for low in (1, 1.3))
    output = cli("compare", result(case(arm(a))), result(case(arm(b)))).stdout
    row = next(line for line in output.splitlines() if line.startswith("  model"))
    expected = mannwhitneyu(a, b, method="exact" if runs <= 25 else "asymptotic").pvalue
    assert float(row.split()[-1]) == pytest.approx(expected, rel=0.05)


def test_the_gate_covers_requests_and_failures(cli, result):
    a = result(case(arm(STEADY)))
    chatty = result(case(arm(STEADY, requests=200)))
    assert "more requests" in cli("compare", a, chatty, "--fail-on-regression", 5, status=1).stdout
    failed = result(case({"loader": "headrace", "status": "failed", "message": "wrong bytes"}))
    assert "wrong bytes" in cli("compare", a, failed, "--fail-on-regression", 5, status=1).stdout


SKIPPED = {"loader": "headrace", "status": "skipped", "message": "not installed"}
BARE = arm(STEADY, "ceiling")


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        ([case(arm(STEADY), BARE)], [case(SKIPPED, BARE)], 1),
        ([case(SKIPPED, BARE)], [case(arm(STEADY), BARE)], 1),
        ([case(SKIPPED, arm(STEADY, "peer"))], [case(SKIPPED, arm(STEADY, "peer"))], 1),
        ([case(arm(STEADY), BARE)], [case(BARE)], 1),
        ([case(BARE)], [case(BARE)], 1),
        ([case(arm(STEADY)), case(arm(STEADY), name="last")], [case(arm(STEADY))], 1),
        ([case(arm(STEADY), BARE)], [case(arm(STEADY), arm(STEADY, "new"))], 0),
    ],
)
def test_the_gate_passes_nothing_that_did_not_run(cli, result, a, b, status):
    files = result(*a), result(*b)
    cli("compare", *files)
    output = cli("compare", *files, "--fail-on-regression", 10, status=status).stdout
    assert ("The gate fails" in output) == bool(status)


def test_a_clear_gap_in_three_runs_asks_for_five(cli, result):
    a, b = result(case(arm([1, 1.5, 2]))), result(case(arm([9, 14, 20])))
    assert re.findall(r"--repeats \d+", cli("compare", a, b).stdout) == ["--repeats 5"]


def test_a_small_difference_between_long_lived_workers_is_doubted(cli, result):
    for runs in (1, 10):
        both = case(arm(STEADY, "a"), arm(scaled(1.06), "b"), params={"runs_per_worker": runs})
        output = cli("compare", result(both), "--arms", "a,b").stdout
        assert ("--runs-per-worker 1" in output) == (runs > 1)


def test_arms_of_one_result_compare(cli, result):
    both = result(case(arm(STEADY, "old"), arm(scaled(1.06), "new")))
    assert (
        "slower"
        in cli("compare", both, "--arms", "old,new", "--fail-on-regression", 3, status=1).stdout
    )
    assert "no runs of newer" in cli("compare", both, "--arms", "old,newer", status=2).stderr


def test_differences_in_the_set_up_are_named(cli, result):
    a = result(case(arm(STEADY), fixture="x"), case(name="gone"), environment={"cpu": "one"})
    b = result(case(arm([1, 2, 1, 3, 1, 2, 1]), fixture="y"), environment={"cpu": "other"})
    output = cli("compare", a, b).stdout
    for warning in [
        "cpu: one against other",
        "fixtures differ",
        "gone: the case is missing from B",
    ]:
        assert warning in output
    assert re.search(r"--repeats \d+", output)


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 2, "cases": []}', "[" * 100_000], ids=len)
def test_other_files_are_refused(cli, tmp_path, text):
    (tmp_path / "result.json").write_text(text)
    assert "result.json" in cli("report", tmp_path, status=2).stderr


def test_names_stay_text_in_every_format(cli, result):
    name = '=SUM(A1),"x" | <b>\x1b[31m'
    path = result(case(arm(STEADY, name), name=name))
    [row, *_] = csv.DictReader(io.StringIO(cli("report", path, "--format", "csv").stdout))
    assert row["case"].startswith("""'=SUM(A1),"x" | <b>""")
    assert (row["seconds"], row["cpu_seconds"]) == ("1", "")
    assert r"\| \<b\>" in cli("report", path, "--format", "Markdown").stdout
    assert "<b>" not in cli("report", path, "--format", "html").stdout
    assert "\x1b" not in cli("report", path).stdout


def test_a_trace_holds_every_request_that_the_server_counted(cli, tmp_path):
    trace = tmp_path / "trace.json"
    args = ["model:tiny", "--ranks", 2, "--repeats", 2, "--loaders", "headrace", "--profile", "s3"]
    cli("bench", "weights", *args, "--out", tmp_path, "--trace", trace)
    last = json.loads((tmp_path / "result.json").read_text())["cases"][0]["arms"][0]["runs"][-1]
    requests = [each for each in json.loads(trace.read_text())["traceEvents"] if each["ph"] == "X"]
    assert len(requests) == last["store"]["requests"]
    assert "first byte p50" in cli("report", tmp_path).stdout
