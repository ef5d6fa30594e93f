"""The sentence with which a case opens, and what else tells the reader what to do."""

import csv
import io
import json
import re

import pytest

GIGABYTE = 10**9


def arm(loader, seconds, *, cpu=0.1, read=1, retries=0, statuses=(206,), **metrics):
    rank = {"bytes_read": read * GIGABYTE, "num_reads": 100, "retries": retries}
    run = {"seconds": seconds, "cpu_seconds": cpu, "logical_bytes": GIGABYTE, "ranks": [rank]}
    requests = [[0, 0.03, seconds, 10**6, status] for status in statuses]
    return {
        "loader": loader,
        "runs": [run | {"metrics": metrics}],
        "timeline": {"ranks": [requests]},
    }


@pytest.fixture
def report(cli, tmp_path):
    def render(*arms, format="text", workload="weights", **params):
        case = {"name": "case", "workload": workload, "params": params, "arms": arms, "cores": 4}
        case |= {"host_bytes_needed": [GIGABYTE], "store": "read in place"}
        (tmp_path / "result.json").write_text(json.dumps({"schema": 1, "cases": [case]}))
        return cli("report", tmp_path, "--format", format).stdout

    return render


def answer_in(text):
    lines = text.splitlines()
    return lines[lines.index("case") + 1]


CEILING = arm("ceiling", 1)


@pytest.mark.parametrize(
    ("arms", "answer"),
    [
        (
            [arm("a", 1.1), arm("b", 9), CEILING],
            "the store or the link.*: a reaches 91%.*add hosts",
        ),
        ([arm("a", 1.1), arm("ceiling", 1, cpu=3.9)], "the CPU, not the loader.*add cores"),
        (
            [arm("a", 4, read=4), CEILING],
            "the loader, not the store: a takes 4.0 .*reads 4.0 times",
        ),
        ([arm("a", 2, cpu=7), CEILING], "the loader, not.*fills the 4 cores; add cores"),
        (
            [arm("a", 2), arm("ceiling", 1, statuses=[206] * 4)],
            "the loader, not.*cores to spare.*more requests in flight",
        ),
        ([arm("a", 2), CEILING], "the loader, not.*as much in flight; see where it waits"),
        ([arm("a", 0.2), arm("ceiling", 0.1)], "only 100 ms more.*measure larger data"),
        ([arm("a", 2, statuses=[206, 429]), CEILING], "throttling.*50%.*status 429"),
        ([arm("a", 2, retries=30), CEILING], "requests that fail: 30%"),
        ([arm("a", 2)], "not known: a takes 2.*add ceiling"),
        ([arm("a", 1), CEILING, arm("crt", 0.5) | {"role": "ceiling"}], r"2.0 times.*\(crt\)"),
        ([arm("a", 1, idle_share=0.02), CEILING], "other programs.* 98% .* only 0.1 of 4"),
        ([CEILING], "allow 1.00 GB/s to a bare transfer"),
        ([{"loader": "a", "status": "skipped"}, CEILING], "No loader was measured, since a was"),
    ],
)
def test_a_case_opens_with_its_limit(report, arms, answer):
    assert re.search(answer, answer_in(report(*arms)))


def test_decoding_is_not_blamed_on_the_store(report):
    ours = arm("a", 8, first_batch_seconds=0.1, decode_seconds=9, fetch_wait_seconds=1)
    answer = answer_in(report(ours, CEILING, workload="ingest"))
    assert re.match("The limit is decoding: .* 90% .* 8.0 times as fast; add cores", answer)


def test_every_format_gives_the_answer_before_any_figure_of_the_case(report):
    arms = arm("a", 2), CEILING
    answer = answer_in(report(*arms))
    assert f"## case\n\n**{answer}**" in report(*arms, format="markdown")
    assert f'case</h2>\n<p class="answer">{answer}' in report(*arms, format="html")
    rows = csv.DictReader(io.StringIO(report(*arms, format="csv")))
    assert [(row["answer"], row["cpu_seconds_per_gb"]) for row in rows] == [(answer, "0.1")] * 2


def test_the_page_explains_itself_and_has_one_time_axis(report):
    tuned = arm("a", 2, statuses=[206, 0, 404]) | {"overrides": {"read_size": 4096}}
    page = report(tuned, CEILING, format="html", source="s3://models/mine/")
    for part in ["Source: s3://models/mine/", "read_size=4096", "A ceiling moves"]:
        assert part in page
    [chart] = re.findall("requests of the last run.*?</figure>", page)
    assert chart.count(">rank 0<") == 2
    assert "#d11" not in chart, "a lost hedge or an absent file is no failure"
    assert "#d11" in report(arm("a", 2, statuses=[500]), format="html")


def test_throttling_and_retries_are_named(cli, tmp_path):
    args = ["--faults", "throttle=30%", "--read-size", "128KiB", "--loaders", "headrace"]
    card = cli("bench", "weights", "model:tiny", *args, "--repeats", 1, "--out", tmp_path).stdout
    assert re.search(r"the store throttled \d+ of \d+ requests.*503; it retried \d+", card)


def test_each_value_of_a_sweep_is_held_against_the_first(cli, tmp_path):
    sweep = ["--sharding", "fsdp,tp", "--ranks", "1,2", "--repeats", 1, "--out", tmp_path]
    verdict = cli("bench", "weights", "model:tiny", *sweep).stdout.partition("Verdict")[2]
    assert re.findall(r"tiny/(\S+) +headrace +(\S+=\S+)", verdict) == [
        ("ranks=1/tp", "sharding=fsdp"),
        ("ranks=2/fsdp", "ranks=1"),
        ("ranks=2/tp", "ranks=1"),
        ("ranks=2/tp", "sharding=fsdp"),
    ]


@pytest.mark.parametrize("workload", ["weights", "checkpoint", "ingest"])
def test_help_groups_its_flags(cli, workload):
    groups = dict(re.findall(r"^(\w+).*:\n((?: .*\n)+)", cli("bench", workload, "-h").stdout, re.M))
    places = {"Arms": "--loaders", "Ranks": "--ranks ", "Store": "--tls", "Output": "--out"}
    for heading, flag in places.items():
        assert flag in groups[heading]
    assert groups["Options"].count("\n") == 1
