"""Suites, digests and results that earlier versions wrote. The samples are never rewritten."""

import csv
import io
import json

from conftest import ROOT

SAMPLES = ROOT / "tests" / "samples"


def test_a_stored_suite_verifies_against_stored_digests_and_compares(cli, tmp_path):
    digests = f"reference_digests={SAMPLES / 'digests-v1'}"
    cli("run", SAMPLES / "suite-v1.yaml", "--set", digests, "--out", tmp_path)
    assert "too few runs" in cli("compare", SAMPLES / "result-v1.json", tmp_path).stdout


def test_a_stored_result_opens_whole(cli):
    sample = SAMPLES / "result-v1.json"
    [case] = json.loads(sample.read_text())["cases"]
    stored = [run["seconds"] for arm in case["arms"] for run in arm["runs"]]
    rows = csv.DictReader(io.StringIO(cli("report", sample, "--format", "csv").stdout))
    assert [float(row["seconds"]) for row in rows] == stored
    assert "rank 1</text>" in cli("report", sample, "--format", "html").stdout
