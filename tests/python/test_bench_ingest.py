"""`headrace bench ingest` and `headrace prepare` for images."""

import collections
import io
import json
import shutil
import tarfile
import tempfile
import textwrap
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

COUNT = 37
SMALL = ("--image-size", 32, "--batch-size", 8, "--repeats", 1)


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("ingest") / "images"
    cli("prepare", f"images:{COUNT}", path)
    return path


@pytest.fixture
def bench(cli, tmp_path):
    """Returns the card, and each case's arms by name."""

    def run(*args, status=0):
        done = cli("bench", "ingest", *args, *SMALL, "--out", tmp_path / "out", status=status)
        cases = json.loads((tmp_path / "out" / "result.json").read_text())["cases"]
        return done.stdout, [{arm["loader"]: arm for arm in case["arms"]} for case in cases]

    return run


def only_run(arm):
    assert arm["status"] == "ok", arm["message"]
    (run,) = arm["runs"]
    return run


def test_every_format_verifies_and_reports_its_metrics(bench):
    card, cases = bench(
        f"images:{COUNT}",
        "--format",
        "s3_url,jpeg,tar,parquet",
        "--ranks",
        2,
        "--consumer",
        "sleep",
        "--store-option",
        "hedge=false",
    )
    assert len(cases) == 4
    for arms in cases:
        run = only_run(arms["headrace"])
        assert run["samples"] == only_run(arms["ceiling"])["samples"] == COUNT
        assert only_run(arms["ceiling"])["store"]["bytes"] == run["logical_bytes"]
        assert 0 < run["metrics"]["utilisation"] <= 1
        assert 0 < run["metrics"]["listing_seconds"] <= run["metrics"]["first_batch_seconds"]
        assert run["metrics"]["batch_wait_p50"] <= run["metrics"]["batch_wait_p99"]
        assert run["metrics"]["images_per_cpu_second"] == pytest.approx(COUNT / run["cpu_seconds"])
    assert card.count("headrace: the bottleneck is") == 4
    # One request for each image and one row of padding; a listing takes two, which s3_url makes
    # once and jpeg on each rank.
    by_url, by_folder = (only_run(arms["headrace"])["store"]["requests"] for arms in cases[:2])
    assert (by_url, by_folder) == (COUNT + 3, COUNT + 5)


@pytest.mark.parametrize("format", ["tar", "parquet"])
def test_the_format_of_a_source_is_recognised(bench, cli, folder, tmp_path, format):
    cli("prepare", folder, tmp_path / "shards", "--format", format)
    card, (arms,) = bench(tmp_path / "shards")
    assert f" as {format}," in card
    assert only_run(arms["headrace"])["samples"] == COUNT


def test_a_manifest_saves_scanning_tar_shards(bench, folder):
    _, (scanning, saved) = bench(folder, "--format", "tar", "--manifest", "false,true")
    assert (
        only_run(scanning["headrace"])["store"]["bytes"]
        > only_run(saved["headrace"])["store"]["bytes"]
    )
    assert (
        only_run(saved["headrace"])["store"]["bytes"] <= only_run(saved["ceiling"])["logical_bytes"]
    )


def test_a_bucket_and_a_table_in_it_are_read_in_place(bench, folder, serve, monkeypatch):
    store = serve()
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    shutil.copytree(folder, store.bucket / "train")
    files = sorted((store.bucket / "train").glob("*/*"), reverse=True)[:9]
    rows = [
        f"s3://bucket/train/{file.parent.name}/{file.name},kind{i % 3}"
        for i, file in enumerate(files)
    ]
    (store.bucket / "table.csv").write_text("\n".join(["url,label", *rows]))

    _, (arms,) = bench("s3://bucket/train", "--limit", 25)
    assert only_run(arms["headrace"])["samples"] == 25
    _, (arms,) = bench("s3://bucket/table.csv")
    assert [only_run(arm)["samples"] for arm in arms.values()] == [9, 9]


USER_LOADER = """
    import headrace as hr

    def right(setup, transform):
        for batch in hr.ImageLoader(setup.url, 8, transform=hr.TrainTransform(size=32)):
            yield batch.images, batch.labels, batch.indices

    def stops_early(setup, transform):
        return list(right(setup, transform))[:-1]

    def repeats_a_batch(setup, transform):
        batches = list(right(setup, transform))
        return [batches[0], *batches[:-1]]

    def mixes_rows_up(setup, transform):
        return [(images[::-1], *rest) for images, *rest in right(setup, transform)]
"""


def test_a_wrong_loader_fails_and_reports_no_speed(cli, folder, tmp_path):
    (tmp_path / "mine.py").write_text(textwrap.dedent(USER_LOADER))
    names = ("right", "stops_early", "repeats_a_batch", "mixes_rows_up")
    loaders = [{"name": name, "function": f"{tmp_path}/mine.py:{name}"} for name in names]
    case = {"workload": "ingest", "source": str(folder), "store": "local", "image_size": 32}
    (tmp_path / "suite.yaml").write_text(
        json.dumps({"repeats": 1, "cases": [case | {"loaders": loaders}]})
    )
    cli("run", tmp_path / "suite.yaml", "--out", tmp_path, status=1)
    right, *wrong = json.loads((tmp_path / "result.json").read_text())["cases"][0]["arms"]
    assert only_run(right)["samples"] == COUNT
    for arm, cause in zip(wrong, ("never came", "came twice", "pixels"), strict=True):
        assert (arm["status"], arm["runs"]) == ("failed", [])
        assert cause in arm["message"]


def test_prepare_repeats_real_images_in_every_format(cli, folder, tmp_path):
    originals = {file.read_bytes(): int(file.parent.name[-3:]) for file in folder.glob("*/*")}
    assert len(originals) == COUNT
    assert {Image.open(io.BytesIO(each)).format for each in originals} == {"JPEG"}
    for name in ("jpeg", "tar", "parquet"):
        cli("prepare", folder, tmp_path / name, "--count", 2 * COUNT, "--format", name)

    loose = [(file.read_bytes(), int(file.parent.name[-3:])) for file in tmp_path.glob("jpeg/*/*")]
    in_tars = []
    for path in sorted(tmp_path.glob("tar/*.tar")):
        with tarfile.open(path) as shard:
            parts = [shard.extractfile(member).read() for member in shard]
        in_tars += zip(parts[::2], map(int, parts[1::2]), strict=True)
    table = pa.concat_tables(map(pq.read_table, sorted(tmp_path.glob("parquet/*")))).to_pydict()
    assert (
        collections.Counter(loose)
        == collections.Counter(in_tars)
        == dict.fromkeys(originals.items(), 2)
    )
    assert list(zip(table["image"], table["label"], strict=True)) == in_tars
    assert table["index"] == list(range(2 * COUNT))


def test_bad_input_is_refused_with_its_remedy(cli, folder, tmp_path):
    cli("prepare", "images:3", tmp_path / "shards", "--format", "tar")
    for args, remedy in [
        (("prepare", "images:3", folder), "--overwrite"),
        (("prepare", "images:3", tmp_path / "new", "--count", 9), "images:9"),
        (("prepare", "images:3", tmp_path / "new", "--format", "parqet"), "'parquet'"),
        (("prepare", "images:3", tmp_path / "new", "--layers", 1), "models"),
        (("bench", "ingest", "images:0"), "from 1 to"),
        (("bench", "ingest", "images:many"), "images:many"),
        (("bench", "ingest", tmp_path / "shards", "--format", "jpeg"), "leave `format` out"),
        (("bench", "ingest", tmp_path / "nothing"), "no images"),
        (("bench", "ingest", "images:3", "--kill-at", 0.5), "trainer: ray"),
    ]:
        assert remedy in cli(*args, status=2).stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("store", ["local", "builtin", "builtin-gcs"])
def test_the_peers_verify_on_every_format(bench, store):
    _, cases = bench(
        *(f"images:{COUNT}", "--store", store, "--ranks", 2, "--format", "s3_url,tar,parquet"),
        *("--loaders", "headrace-torch,torch,dali", "--limit", 35),
    )
    assert [only_run(arm)["samples"] for arms in cases for arm in arms.values()] == [35] * 9


@pytest.mark.slow
def test_real_training_steps_and_validation(bench):
    _, (arms,) = bench(
        *(f"images:{COUNT}", "--consumer", "resnet50", "--model", "resnet18", "--ranks", 2),
        *("--loaders", "headrace,torch,dali", "--format", "tar"),
    )
    for arm in arms.values():
        assert only_run(arm)["metrics"]["validation_seconds"] > 0
        assert only_run(arm)["metrics"]["utilisation"] > 0


RAY_DATA = "headrace-ray,ray-data,ray-data-uint8,ray-data-sequential"


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("format", ["s3_url", "jpeg", "parquet"])
def test_the_arms_under_ray_train_verify(bench, format):
    _, (arms,) = bench(
        *(f"images:{COUNT}", "--format", format, "--ranks", 2, "--trainer", "ray"),
        *("--loaders", f"headrace-torch,{RAY_DATA}"),
    )
    if format != "s3_url":
        assert arms.pop("ray-data-sequential")["status"] == "skipped"
    for arm in arms.values():
        assert only_run(arm)["samples"] == COUNT
        assert only_run(arm)["cpu_seconds"] > 0


def run_suite(cli, tmp_path, name, *settings):
    sets = [part for each in ("repeats=1", "image_size=32", *settings) for part in ("--set", each)]
    cli("run", name, *sets, "--out", tmp_path)
    cases = json.loads((tmp_path / "result.json").read_text())["cases"]
    return [only_run(arm) for case in cases for arm in case["arms"]]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_cpu_only_nodes_feed_the_training_nodes(cli, tmp_path):
    runs = run_suite(cli, tmp_path, "ingest-mixed", "source=images:600")
    assert [run["samples"] for run in runs] == [600] * 4
    # The autoscaling cluster starts with none.
    assert all(run["metrics"]["cpu_nodes"] >= 1 for run in runs)
    assert not Path(tempfile.gettempdir(), "ray/ray_current_cluster").exists()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("nodes", ["uniform", "mixed"])
def test_a_killed_worker_loses_and_repeats_no_sample(cli, tmp_path, nodes):
    settings = ("source=images:600", "batch_size=8", f"nodes={nodes}")
    runs = run_suite(cli, tmp_path, "ingest-recovery", *settings)
    assert [run["samples"] for run in runs] == [600, 600]
    assert all(0 < run["metrics"]["recovery_seconds"] < run["seconds"] for run in runs)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_peers_verify_under_every_recipe(bench):
    _, cases = bench(
        *("images:512", "--store", "local", "--format", "tar"),
        *("--transform", "train,eval-bicubic,resnet-v2,deit,dinov2,clip"),
        *("--loaders", "headrace,headrace-torch,torch,dali,turboloader"),
    )
    skipped = [[name for name, arm in arms.items() if arm["status"] != "ok"] for arms in cases]
    turbo = ["turboloader"]
    assert skipped == [[], turbo, turbo, ["dali", *turbo], turbo, turbo]
