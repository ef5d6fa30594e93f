"""The train benchmark, run as a user runs it."""

import json

import pytest

SMALL = (
    "images:48 --model tiny --layers 1 --batch-size 4 --image-size 32 --workers 1 --saves 2"
    " --repeats 1"
)
# `model:tiny` with one layer: 2,032,384 parameters, three BF16 numbers for each, and 12 steps.
STATE_BYTES = 2_032_384 * 6 + 12 * 4
CAUSES = ("restore", "first_batch", "image_wait", "save_wait", "rank_wait", "other")

CHEATS = """
import time

from headrace.bench.train.ours import Headrace


class Slow(Headrace):
    def save(self, step, state, background):
        time.sleep(0.2)
        return super().save(step, state, background)


class Stale(Headrace):
    def restore(self, state):
        self.checkpoints.load(state, self.checkpoints.steps()[0])

    def save(self, step, state, background):
        return self.checkpoints.save(step, state, background, overwrite=True)


class Partial(Headrace):
    def restore(self, state):
        self.checkpoints.load({"model": state["model"], "trainer": state["trainer"]})


class Hoarding(Headrace):
    def open(self):
        self.setup.params["keep"] = None
        return super().open()


class Spoiling(Headrace):
    def save(self, step, state, background):
        if background:
            name = "lm_head.weight"
            state["model"][name] = state["model"][name] * 0
        return super().save(step, state, background)
"""


@pytest.fixture
def bench(cli, tmp_path):
    """Returns the card, and the arms by name."""

    def run(*flags, status=0):
        done = cli("bench", "train", *SMALL.split(), *flags, "--out", tmp_path, status=status)
        [case] = json.loads((tmp_path / "result.json").read_text())["cases"]
        return done.stdout, {arm["loader"]: arm for arm in case["arms"]}

    return run


@pytest.fixture
def cheat(tmp_path):
    (tmp_path / "cheats.py").write_text(CHEATS)
    return lambda name: f"--arm={{name: {name}, function: '{tmp_path}/cheats.py:{name}'}}"


def check_accounts(arm, ranks=1, saves=2):
    assert arm["status"] == "ok", arm["message"]
    [run] = arm["runs"]
    metrics, busy = run["metrics"], 48 / ranks / 400
    assert metrics["utilisation"] * run["seconds"] == pytest.approx(busy)
    lost = sum(metrics.get(f"{cause}_seconds", 0) for cause in CAUSES)
    assert lost == pytest.approx(metrics["lost_seconds"]) == run["seconds"] - busy
    assert ("rank_wait_seconds" in metrics) == (ranks > 1)
    assert 4 / 400 <= metrics["step_p50"] <= metrics["step_p99"]
    assert f"save_{saves}_seconds" in metrics and f"save_{saves + 1}_seconds" not in metrics
    if run["store"]:
        written = sum(rank["bytes_written"] for rank in run["ranks"])
        assert written == pytest.approx(saves * STATE_BYTES, rel=0.05)
    return metrics


def test_by_default_it_compares_headrace_with_stock_torch_under_the_s3_profile(bench):
    card, arms = bench()
    assert list(arms) == ["headrace", "torch"]
    for arm in arms.values():
        check_accounts(arm)
    words = " ".join(card.split())
    assert "s3 profile" in words and "over 2 saves" in words and "over 1 restore" in words
    assert "The limit is" in words and "the accelerator works" in words
    assert "times as much time as with torch" in words


def test_an_arm_that_restores_an_old_step_fails(bench, cheat):
    _, arms = bench("--store=local", "--loaders=headrace", cheat("Stale"), status=1)
    check_accounts(arms["headrace"])
    assert "did not restore trainer.step from the latest step, 12008" in arms["Stale"]["message"]


@pytest.mark.slow
def test_an_arm_that_skips_work_fails_and_a_slow_save_is_counted_as_such(bench, cheat):
    faults = {
        "Partial": "did not restore optimizer.",
        "Hoarding": "[step-12000, step-12004, step-12008], not [step-12004, step-12008]",
        "Spoiling": "step-12008: 'model.lm_head.weight' is not what the ranks held",
    }
    function = "--arm={name: function, function: 'os:getcwd'}"
    arms = map(cheat, ["Slow", *faults])
    _, arms = bench("--store=local", "--loaders=headrace", *arms, function, status=1)
    assert check_accounts(arms["Slow"])["save_wait_seconds"] >= 0.4
    for name, message in (faults | {"function": "a subclass of"}).items():
        assert message in arms[name]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--loaders headrace,torch,s3connector",
        "--async-save false --keep 1 --format tar --store builtin-gcs",
        "--store local --keep 5",
    ],
)
def test_ranks_resume_from_what_other_workers_saved(cli, tmp_path, flags):
    more = f"--ranks 2 --saves 3 --repeats 2 --runs-per-worker 1 {flags}"
    small = SMALL.removesuffix(" --repeats 1")
    cli("bench", "train", *small.split(), *more.split(), "--out", tmp_path)
    [case] = json.loads((tmp_path / "result.json").read_text())["cases"]
    for arm in case["arms"]:
        check_accounts(arm | {"runs": arm["runs"][1:]}, ranks=2, saves=3)


@pytest.mark.slow
def test_it_leaves_nothing_in_a_bucket(bench, serve):
    store = serve()
    options = [f"--store-option={name}={value}" for name, value in store.storage_options.items()]
    _, arms = bench("--store=s3://bucket/scratch", *options)
    for arm in arms.values():
        check_accounts(arm)
    assert [path for path in store.bucket.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("images:8 --model tiny", "an epoch of 1 step has no room for 1 save"),
        ("--model model:smal", "did you mean 'small'"),
        ("--model gpt2", "not Llama-shaped"),
        ("--store local --profile s3", "belong to the built-in store"),
        ("s3://bucket/images --source-option endpoint_url=ENDPOINT", "as `store`"),
    ],
)
def test_bad_usage_is_named(cli, serve, tmp_path, flags, message):
    flags = flags.replace("ENDPOINT", serve().endpoint)
    assert message in cli("bench", "train", *flags.split(), "--out", tmp_path, status=2).stderr
