"""The checkpoint benchmark's hybrid, pipeline and expert strategies, and one host's share."""

import json

import pytest

# `model:tiny-moe` has 23 tensors once its experts are stacked.
PARAMETERS = 2 * (196_608 + 2_048 + 8 * 3 * 128 * 256 + 512) + 2 * 1024 * 256 + 256
STEPS = 23 * 4
WITH_TORCH = "headrace,headrace-torch,dcp-fsspec"


@pytest.fixture
def run(cli, tmp_path):
    """Runs each arm once, and returns the cases of result.json."""

    def run(command):
        cli(*command.split(), "--out", tmp_path)
        cases = json.loads((tmp_path / "result.json").read_text())["cases"]
        assert {arm["status"] for case in cases for arm in case["arms"]} == {"ok"}
        return cases

    return run


@pytest.fixture
def bench(run):
    def bench(flags, source="model:tiny-moe", loaders="headrace"):
        [case] = run(f"bench checkpoint {source} --repeats 1 --loaders {loaders} {flags}")
        return case

    return bench


def expect_each_byte_once_for_each_host(case):
    for arm in case["arms"]:
        if arm["loader"].startswith("headrace"):
            [run] = arm["runs"]
            needed = sum(case["host_bytes_needed"]) or run["logical_bytes"]
            assert run["logical_bytes"] <= run["store"]["bytes"] <= 1.05 * needed, case["name"]


def rank_bytes(case):
    return [rank["bytes_needed"] for rank in case["arms"][0]["runs"][0]["ranks"]]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("loaders", ["headrace", pytest.param(WITH_TORCH, marks=pytest.mark.slow)])
def test_every_row_of_the_shipped_suite_verifies_and_moves_each_byte_once(run, loaders):
    cases = run(
        f"run parallelism --set source=model:tiny-moe --set repeats=1 --set loaders={loaders}"
    )
    assert len(cases) == 15
    for case in cases:
        assert case["arms"][0]["runs"][0]["logical_bytes"] == 14 * PARAMETERS + STEPS
        expect_each_byte_once_for_each_host(case)


@pytest.mark.parametrize(("precision", "size"), [("model", 6), ("float32", 12)])
def test_other_precisions(bench, precision, size):
    case = bench(f"--precision {precision} --ranks 1")
    assert case["host_bytes_needed"] == [size * PARAMETERS + STEPS]


def test_what_each_rank_and_host_holds(bench):
    experts = 6 * 2 * 8 * 3 * 128 * 256
    dense = 6 * PARAMETERS - experts
    assert rank_bytes(bench("--strategy ep --ranks 2")) == [experts // 2 + dense + STEPS] * 2
    assert rank_bytes(bench("--strategy ep --ranks 4")) == [(experts + dense) // 4 + STEPS] * 4
    first, last = rank_bytes(bench("--strategy pp --ranks 2"))
    assert (first + last, last - first) == (6 * PARAMETERS + STEPS, 6 * 256 + 4)  # The final norm.
    case = bench("--strategy hsdp --ranks 4 --ranks-per-host 2")
    assert case["host_bytes_needed"] == [6 * PARAMETERS + STEPS] * 2
    expect_each_byte_once_for_each_host(case)


MORE_ROWS = [
    "--strategy hsdp --replicas 2 --dp 1 --tp 2 --precision float32",
    "--strategy pp --pp 2 --dp 1 --tp 2",
    "--strategy ep --ep 2 --dp 1 --pp 2",
    "--strategy ep --ep 1 --dp 4 --setup-strategy ddp --setup-ranks 1",
    "--strategy pp --ranks 2 --setup-strategy fsdp-full --precision mixed",
    "--strategy fsdp-full --ranks 3 --operation save --precision mixed",
    "--strategy ep --ep 1 --dp 16 --setup-ranks 2",
]


@pytest.mark.parametrize("flags", MORE_ROWS)
def test_other_combinations(bench, flags):
    bench(flags)


@pytest.mark.slow
@pytest.mark.parametrize("flags", MORE_ROWS[:-1])
def test_other_combinations_against_stock_torch(bench, flags):
    bench(flags, loaders=WITH_TORCH)


@pytest.mark.parametrize("loaders", ["headrace", pytest.param(WITH_TORCH, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("flags", "parameters", "steps"),
    [
        ("--job-ranks 8 --host 3", PARAMETERS // 4, STEPS),
        # The last stage has 12 tensors, of which the first stage lacks only the final norm.
        ("--job-ranks 4 --host 1 --strategy pp --pp 2", PARAMETERS // 2 + 128, 12 * 4),
        (
            "--job-ranks 8 --host 1 --strategy ep --setup-strategy pp --setup-pp 2",
            PARAMETERS // 4,
            STEPS,
        ),
    ],
)
def test_one_hosts_share_of_a_generated_job(bench, flags, parameters, steps, loaders):
    # By default, reads go through gaps as large as these shards.
    case = bench(f"{flags} --ranks 2 --precision mixed --over-read-limit 1", loaders=loaders)
    assert case["host_bytes_needed"] == [14 * parameters + steps]
    assert any("one host's share" in note for note in case["notes"])
    expect_each_byte_once_for_each_host(case)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("loaders", ["headrace", pytest.param(WITH_TORCH, marks=pytest.mark.slow)])
def test_one_hosts_share_of_a_users_checkpoint(bench, tmp_path, loaders):
    import torch
    import torch.distributed.checkpoint as dcp

    torch.manual_seed(0)
    layer = {"experts.w": (4, 6, 8), "o_proj": (6, 8), "norm": (6,)}
    state = {
        f"layers.{n}.{name}": torch.randn(size) for n in (0, 1) for name, size in layer.items()
    }
    state |= {
        "embed": torch.randn(10, 6),
        "head": torch.randn(6, 10).t(),
        "step": torch.tensor(3.0),
    }
    dcp.save(state, checkpoint_id=tmp_path / "saved", no_dist=True)
    flags = "--job-ranks 8 --ranks 2 --host 3 --strategy ep --pp 2 --ep 2"
    # Of the last stage: half of the experts, the last 2 of 6 rows, the last 4 of 10, and the step.
    case = bench(flags, tmp_path / "saved", loaders)
    assert case["host_bytes_needed"] == [4 * (96 + 2 * 8 + 2 + 4 * 6 + 1)]


def test_a_hosts_share_of_405b_is_four_layers(cli):
    flags = ("--dry-run", "--only", "405b", "--set", "loaders=headrace", "--set", "repeats=1")
    assert "2 runs will read about 179 GB" in cli("run", "mlperf", *flags).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pp 2", "fsdp-sharded has no pipeline"),
        ("--strategy ep --tp 2", "ep has no tensor parallelism"),
        ("--strategy pp --ranks 8 --pp 3 --tp 2", "times `tp` must make the 8 ranks"),
        ("--strategy pp --pp 4096 --dp 4096 --tp 4096", "more than 4096"),
        ("--strategy pp --pp 8", "this state has 6"),
        ("--strategy ep", "try model:small-moe"),
        ("model:tiny-moe --strategy ep --ranks 3", "an `ep` that divides them"),
        ("model:tiny-moe --strategy ep --ep 2 --dp 3", "a `dp` that divides"),
        ("--host 1", "give its size as `job_ranks`"),
        ("--job-ranks 16 --host 2", "has no host 2 of 8 ranks"),
        ("--job-ranks 16 --operation save", "leave `job_ranks` out of a save"),
        ("--job-ranks 16 --strategy ddp", "generated as DCP"),
        ("--job-ranks 16 --strategy pp --pp 3", "any two of `job_ranks`"),
        ("/some/checkpoint --precision mixed", "give `dtype`"),
    ],
)
def test_contradictions_are_refused_with_the_remedy(cli, flags, message):
    assert message in cli("bench", "checkpoint", *flags.split(), "--dry-run", status=2).stderr
