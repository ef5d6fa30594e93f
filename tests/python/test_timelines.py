"""The requests of each arm's last run, from whoever sees them to the trace."""

import json


def run_arms(cli, out, *args):
    common = ["--ranks", 2, "--repeats", 2, "--out", out, "--trace", out / "trace.json"]
    unhedged = ["--store-option", "hedge=false", "--source-option", "hedge=false"]
    cli("bench", "weights", *args, *common, *unhedged)
    [case] = json.loads((out / "result.json").read_text())["cases"]
    return {arm["loader"]: arm for arm in case["arms"]}


def check_timeline(arm, from_server):
    timeline = arm["timeline"]
    assert (timeline["from_server"], timeline["complete"]) == (from_server, True)
    for requests, rank in zip(timeline["ranks"], arm["runs"][-1]["ranks"], strict=True):
        assert len(requests) == rank["num_reads"] > 0
        assert all(0 <= start <= first_byte <= end for start, first_byte, end, *_ in requests)
        # A timeline also counts the bytes of listings.
        assert 0 <= sum(size for *_, size, _ in requests) - rank["bytes_read"] < 4096


def test_the_built_in_store_records_every_arm(cli, tmp_path):
    arms = run_arms(cli, tmp_path, "model:tiny")
    for arm in arms.values():
        check_timeline(arm, from_server=True)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    requests = sum(arm["runs"][-1]["store"]["requests"] for arm in arms.values())
    assert sum(event["ph"] == "X" for event in events) == requests


def test_elsewhere_our_own_workers_record(cli, serve, tmp_path, monkeypatch):
    server = serve()
    cli("prepare", "model:tiny", server.bucket / "tiny")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    arms = run_arms(cli, tmp_path, "s3://bucket/tiny/", "--loaders", "headrace,headrace-torch")
    for arm in arms.values():
        check_timeline(arm, from_server=False)


def test_local_files_have_no_timeline(cli, tmp_path):
    arms = run_arms(cli, tmp_path, "model:tiny", "--store", "local")
    assert [arm["timeline"] for arm in arms.values()] == [None, None]
