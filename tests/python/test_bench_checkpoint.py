"""The checkpoint benchmark, run as a user runs it."""

import json
import textwrap

import pytest
from conftest import PROGRAM

STRATEGIES = "ddp,fsdp-full,fsdp-sharded,tp-dp-full,tp-dp-sharded"
# `model:tiny` with one layer: 2,032,384 parameters, three BF16 numbers for each, and 12 steps.
STATE_BYTES = 2_032_384 * 6 + 12 * 4


@pytest.fixture
def bench(cli, tmp_path):
    """Runs each arm once, and returns the cases of result.json."""

    def run(flags, source="model:tiny", status=0):
        shrink = ["--layers", 1] if str(source).startswith("model:") else []
        out = ["--repeats", 1, "--out", tmp_path]
        cli("bench", "checkpoint", source, *shrink, *flags.split(), *out, status=status)
        cases = json.loads((tmp_path / "result.json").read_text())["cases"]
        if status == 0:
            assert {arm["status"] for case in cases for arm in case["arms"]} == {"ok"}
        return cases

    return run


def run_of(case, loader):
    return next(arm for arm in case["arms"] if arm["loader"] == loader)["runs"][0]


def served(case, loader):
    return run_of(case, loader)["store"]["bytes"] / STATE_BYTES


def test_every_row_of_the_shipped_suite_verifies_and_moves_each_byte_once(cli, tmp_path):
    settings = ["source=model:tiny", "layers=1", "repeats=1", "loaders=headrace,ceiling"]
    cli("run", "checkpoint", *(f"--set={each}" for each in settings), "--out", tmp_path)
    cases = json.loads((tmp_path / "result.json").read_text())["cases"]
    assert len(cases) == 17
    for case in cases:
        assert run_of(case, "headrace")["logical_bytes"] == STATE_BYTES
        assert served(case, "ceiling") == pytest.approx(1, abs=0.001), case["name"]
        # Each rank also reads the metadata, which is large beside so small a state.
        assert 1 <= served(case, "headrace") < 1.25, case["name"]


def test_staged_saves_verify(bench):
    bench("--operation save --staged true --ranks 4 --strategy fsdp-full,tp-dp-sharded")
    bench("--operation save --staged true --ranks 1 --loaders headrace-torch")


def test_hosts_exchange_what_they_convert(bench):
    hosts = "--strategy ddp --ranks 2 --ranks-per-host 1"
    [case] = bench(f"{hosts} --dtype float32 --loaders headrace,headrace-torch,dcp-fsspec")
    assert served(case, "headrace") >= 2
    assert served(case, "headrace-torch") < 1.25


@pytest.mark.gpu
@pytest.mark.parametrize("operation", ["load", "save"])
def test_state_on_the_gpu(bench, operation):
    bench(f"--device cuda --ranks 1 --strategy single,fsdp-sharded --operation {operation}")


def test_uneven_shards_and_ranks_that_hold_nothing_of_a_tensor(bench):
    [case] = bench("--setup-ranks 7 --ranks 3")
    needed = [rank["bytes_needed"] for rank in run_of(case, "headrace")["ranks"]]
    assert needed[0] == needed[1] > needed[2]
    bench("--operation save --strategy fsdp-full,fsdp-sharded --ranks 17 --loaders headrace")


def test_each_host_reads_its_own_copy_of_replicated_state(bench):
    [case] = bench("--strategy ddp --ranks 4 --ranks-per-host 2")
    assert case["host_bytes_needed"] == [STATE_BYTES, STATE_BYTES]
    assert served(case, "headrace") == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("store", ["local", "builtin-gcs"])
def test_other_stores(bench, store):
    bench(f"--operation load,save --strategy fsdp-full,fsdp-sharded --ranks 2 --store {store}")


@pytest.mark.slow
def test_stock_torch_writes_what_all_arms_load_in_another_topology(bench):
    [case] = bench(
        "--setup-strategy fsdp-sharded --setup-ranks 2 --strategy tp-dp-sharded --tp 2 --dp 1 "
        "--sharding tp-inner --loaders headrace,headrace-torch,dcp-fsspec"
    )
    assert "The checkpoint was written by stock torch." in case["notes"]
    assert served(case, "headrace-torch") < 1.1
    assert served(case, "dcp-fsspec") > 2
    assert run_of(case, "dcp-fsspec")["metrics"]["set_state_dict_seconds"] > 0


def test_the_torch_arm_loads_what_stock_torch_wrote(bench):
    [case] = bench("--ranks 1 --loaders headrace,headrace-torch")
    assert "The checkpoint was written by stock torch." in case["notes"]
    assert served(case, "headrace-torch") < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["load", "save"])
@pytest.mark.parametrize("strategy", STRATEGIES.split(","))
def test_torch_arms_verify(bench, operation, strategy):
    loaders = "headrace,headrace-torch,dcp-fsspec,dcp-fsspec-default"
    [case] = bench(f"--operation {operation} --strategy {strategy} --ranks 4 --loaders {loaders}")
    if operation == "save":
        metrics = run_of(case, "headrace-torch")["metrics"]
        assert metrics["blocked_seconds"] >= metrics["transfer_seconds"] > 0
        assert ("gather_seconds" in metrics) == (not strategy.endswith("sharded"))


@pytest.mark.slow
def test_a_background_save_blocks_training_for_part_of_its_time(bench):
    [case] = bench(
        "--operation save --async-save true --ranks 2 --loaders headrace-torch,dcp-fsspec"
    )
    for arm in case["arms"]:
        assert 0 < arm["runs"][0]["metrics"]["blocked_seconds"] < arm["runs"][0]["seconds"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--strategy single --ranks 2", "single has one rank"),
        ("--strategy ddp --tp 2", "ddp has no tensor parallelism"),
        ("--strategy tp-dp-full --ranks 8 --tp 3", "must make the 8 ranks"),
        ("--strategy tp-dp-full --ranks 2 --dp 4", "must make the 2 ranks"),
        ("--strategy tp-dp-full --tp 4096 --dp 4096", "more than 4096"),
        ("--strategy fsdp-shraded", "did you mean 'fsdp-sharded'"),
        ("--operation save --setup-ranks 2", "leave them out of a save"),
        ("--operation save --strategy ddp --async-save true", "a sharded strategy"),
        ("/some/checkpoint --operation save", "give your bucket as `store`"),
        ("model:gpt2", "not Llama-shaped"),
    ],
)
def test_contradictions_are_refused_with_the_remedy(cli, flags, message):
    assert message in cli("bench", "checkpoint", *flags.split(), "--dry-run", status=2).stderr


@pytest.fixture
def own_checkpoint(serve, monkeypatch):
    """A user's state, saved by stock torch in a bucket as DCP and as one file."""
    import torch
    import torch.distributed.checkpoint as dcp

    server = serve()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    torch.manual_seed(0)
    state = {
        "net": {
            "q_proj": torch.randn(10, 6),
            "o_proj": torch.randn(6, 7).t(),
            "filters": torch.randn(3, 4, 5).bfloat16(),
            "one_row": torch.arange(1, 9).view(1, 8),
        },
        "scale": torch.tensor(0.5),
        "epoch": 3,
    }
    dcp.save(state, checkpoint_id=server.bucket / "dcp", no_dist=True)
    torch.save(state, server.bucket / "state.pt")
    return server


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("name", ["dcp", "state.pt"])
@pytest.mark.parametrize(
    "loaders",
    ["headrace,ceiling", pytest.param("headrace-torch,dcp-fsspec", marks=pytest.mark.slow)],
)
def test_a_checkpoint_in_a_bucket_is_read_where_it_is(bench, own_checkpoint, name, loaders):
    flags = f"--strategy tp-dp-sharded --ranks 4 --loaders {loaders}"
    [case] = bench(flags, source=f"s3://bucket/{name}")
    assert case["store"] == "read in place"
    assert case["host_bytes_needed"] == [240 + 168 + 120 + 64 + 4]
    assert own_checkpoint.meter()["bytes_received"] == 0
    bench("--ranks 3", source=own_checkpoint.bucket / name)


def test_a_case_on_a_bucket_leaves_nothing_there(bench, serve, monkeypatch):
    server = serve()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    bench("--operation load,save --ranks 2 --store s3://bucket/scratch")
    assert server.meter()["bytes_received"] > 5 * STATE_BYTES
    assert not [path for path in server.bucket.rglob("*") if path.is_file()]


CARELESS = """
import torch.distributed.checkpoint as dcp

def load(url, state):
    dcp.load(state, checkpoint_id=url)
    state["optimizer"]["state"]["lm_head.weight"]["exp_avg"].to_local()[-1, -1] = 7
    state["trainer"]["step"] += 1

def save(url, state):
    state["optimizer"]["state"]["lm_head.weight"]["exp_avg"].to_local()[-1, -1] = 7
    del state["trainer"]["step"]
    dcp.save(state, checkpoint_id=url)
"""


@pytest.mark.parametrize("operation", [pytest.param("load", marks=pytest.mark.slow), "save"])
def test_one_wrong_number_fails_the_arm_and_is_named(cli, tmp_path, operation):
    (tmp_path / "careless.py").write_text(CARELESS)
    (tmp_path / "suite.yaml").write_text(
        textwrap.dedent(f"""
        cases:
          - {{workload: checkpoint, source: "model:tiny", operation: {operation}, ranks: 1,
             store: local, loaders: [{{function: "{tmp_path}/careless.py:{operation}"}}]}}
        """)
    )
    cli("run", tmp_path / "suite.yaml", "--out", tmp_path, status=1)
    [arm] = json.loads((tmp_path / "result.json").read_text())["cases"][0]["arms"]
    assert (arm["status"], arm["runs"]) == ("failed", [])
    assert arm["message"].endswith(" in optimizer.state.lm_head.weight.exp_avg, trainer.step")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loader", "flags"),
    [
        ("s3connector", "--max-gap-size 1KiB"),
        ("ray-staged", "--launcher ray"),
        ("ray-staged", "--store builtin-gcs"),
    ],
)
def test_peers_load_and_save_with_only_the_local_store_in_reach(
    loopback_only, tmp_path, loader, flags
):
    pytest.importorskip("s3torchconnector" if loader == "s3connector" else "ray")
    loopback_only(
        f"{PROGRAM} bench checkpoint model:tiny --layers 1 --ranks 2 --repeats 1 --out {tmp_path} "
        f"--operation load,save --strategy fsdp-full,fsdp-sharded --loaders {loader} {flags}"
    )
    cases = json.loads((tmp_path / "result.json").read_text())["cases"]
    assert len(cases) == 4
    for case in cases:
        assert served(case, loader) == pytest.approx(1, abs=0.1), case["name"]
