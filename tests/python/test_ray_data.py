"""`headrace.ray`. The slow tests run it on a private Ray."""

import json

import numpy as np
import pyarrow as pa
import pytest
import ray
from images import TINY, numbered, numbers_in, write_tar
from ray.data.block import BlockAccessor

import headrace as hr
import headrace.ray as hrr
from headrace.bench import ray_cluster
from headrace.ray._read import ImageDatasource
from headrace.ray._tasks import task_threads

COUNT = 41
TRAIN = hr.TrainTransform(size=16)
EVAL = hr.EvalTransform(size=16, resize=18, dtype="uint8", layout="nhwc")


@pytest.fixture(scope="module")
def private_ray(isolated_environment):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        ray_cluster.connect(num_cpus=2)
    ray.data.DataContext.get_current().enable_progress_bars = False
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("ray") / "images"
    cli("prepare", f"images:{COUNT}", path)
    return path


def by_index(batches):
    """The images and labels in the order of their indices, each of which must come once."""
    indices, images, labels = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(indices) == list(range(len(indices)))
    return images[np.argsort(indices)], labels[np.argsort(indices)]


def columns_of(block):
    columns = BlockAccessor.for_block(block).to_numpy()
    return columns["index"], columns["image"], columns["label"]


def from_ray(dataset):
    return by_index((b["index"], b["image"], b["label"]) for b in dataset.iter_batches())


def from_loader(loader):
    return by_index((batch.indices, batch.images, batch.labels) for batch in loader)


@pytest.mark.slow
def test_each_execution_is_the_loaders_next_epoch(private_ray, folder):
    dataset = hrr.read_images(str(folder), TRAIN, seed=3, include_index=True, override_num_blocks=3)
    loader = hr.ImageLoader(str(folder), transform=TRAIN, seed=3)
    for _ in range(2):
        np.testing.assert_equal(from_ray(dataset), from_loader(loader))


@pytest.mark.slow
def test_shards_in_a_bucket_are_read_with_their_options(private_ray, cli, folder, serve):
    store = serve()
    cli("prepare", folder, store.bucket / "shards", "--format", "parquet")
    options = {"storage_options": store.storage_options, "limit": 30}
    dataset = hrr.read_images(
        "s3://bucket/shards", EVAL, include_index=True, override_num_blocks=4, **options
    )
    expected = from_loader(hr.ImageLoader("s3://bucket/shards", transform=EVAL, **options))
    np.testing.assert_equal(from_ray(dataset), expected)
    assert hrr.read_images(str(folder), EVAL).columns() == ["image", "label"]


@pytest.mark.slow
def test_the_stage_runs_under_map_batches(private_ray, folder):
    files = sorted(folder.glob("*/*")) * 4
    expected = hr.decode([file.read_bytes() for file in files], EVAL)
    rows = [
        {"index": i, "label": 0, "url": str(f), "jpeg": f.read_bytes()} for i, f in enumerate(files)
    ]
    table = ray.data.from_items(rows, override_num_blocks=1)
    for column, batch_format in [("url", "numpy"), ("jpeg", "numpy"), ("jpeg", "pyarrow")]:
        loaded = table.map_batches(
            hrr.load_images(column, EVAL), batch_format=batch_format, batch_size=None
        )
        np.testing.assert_equal(from_ray(loaded)[0], expected)


def test_the_read_tasks_together_give_the_loaders_epoch(folder, monkeypatch):
    # The object store is all that the tasks need of a cluster.
    monkeypatch.setattr(ray, "put", lambda value: value)
    monkeypatch.setattr(ray, "get", lambda value: value)
    settings = {"transform": TRAIN, "seed": 3}
    tasks = ImageDatasource(hr.list_images(folder), settings, with_index=True).get_read_tasks(3)
    blocks = (columns_of(block) for task in tasks for block in task())
    np.testing.assert_equal(by_index(blocks), from_loader(hr.ImageLoader(folder, **settings)))


def test_fields_and_rows_of_labels_are_columns(tmp_path, monkeypatch):
    members = []
    for i in range(5):
        meta = json.dumps({"label": [i, 0.5], "odd": [i, "x"]}).encode()
        members += [(f"{i}.json", meta), (f"{i}.png", numbered(i)), (f"{i}.txt", b"no. %d" % i)]
    shard = write_tar(tmp_path / "a.tar", members)
    monkeypatch.setattr(ray, "put", lambda value: value)
    monkeypatch.setattr(ray, "get", lambda value: value)
    source = ImageDatasource(
        hr.list_images(shard, fields=["txt", "odd"]), {"transform": TINY}, True
    )
    rows = {}
    for block in (block for task in source.get_read_tasks(2) for block in task()):
        _, images, labels = columns_of(block)
        columns = labels.tolist(), block["txt"].to_pylist(), block["odd"].to_pylist()
        rows |= dict(zip(numbers_in(images), zip(*columns, strict=True), strict=True))
    assert rows == {i: ([i, 0.5], f"no. {i}", [i, "x"]) for i in range(5)}
    with pytest.raises(hr.UsageError, match=r"json\.label"):
        hrr.read_images(shard, fields=["label"])


@pytest.mark.slow
def test_captions_reach_a_ray_dataset(private_ray, tmp_path):
    for split in ("train", "test"):
        members = [("0.png", numbered(0)), ("0.txt", split.encode()), ("0.json", b'{"a": [1]}')]
        write_tar(tmp_path / f"{split}.tar", members)
    dataset = hrr.read_images(tmp_path, TINY, pattern="train*", fields=["txt", "json", "__key__"])
    (row,) = dataset.take_all()
    assert (row["txt"], row["json"], row["__key__"]) == ("train", {"a": [1]}, "0")


def test_the_stage_loads_urls_and_encoded_bytes(folder):
    files = sorted(folder.glob("*/*")) * 4
    encoded = [file.read_bytes() for file in files]
    rows = {"index": range(len(files)), "label": [0] * len(files)}
    for cells in ([str(file) for file in files], encoded):
        blocks = hrr.load_images("source", EVAL)(pa.table(rows | {"source": cells}))
        np.testing.assert_equal(by_index(map(columns_of, blocks))[0], hr.decode(encoded, EVAL))


def test_the_stages_crops_repeat_only_with_a_seed(folder):
    batch = {"image": [{"bytes": file.read_bytes(), "path": None} for file in folder.glob("*/*")]}

    def crops(**options):
        (table,) = hrr.load_images("image", TRAIN, **options)(batch)
        return table

    assert crops(seed=1) == crops(seed=1) != crops(seed=2)
    assert crops() != crops()


@pytest.mark.slow
def test_a_task_decodes_on_its_share_of_the_cpus(private_ray):
    threads = ray.remote(task_threads)
    assert ray.get([threads.options(num_cpus=cpus).remote() for cpus in (0.5, 1, 2)]) == [1, 1, 2]


def test_bad_input_names_the_cause(folder):
    for batch, cause in [
        ({"uri": ["a"]}, "no column 'url'; the batch has uri"),
        ({"url": [1]}, "not URLs or encoded images"),
        ({"url": ["a", None]}, "empty cells"),
        ({"url": [f"{folder}/gone.jpg"]}, "gone.jpg"),
    ]:
        with pytest.raises(hr.Error, match=cause):
            list(hrr.load_images("url")(batch))
    with pytest.raises(hr.Error, match="no images"):
        hrr.read_images(f"{folder}/nothing")
    with pytest.raises(hr.UsageError, match="on_error"):
        hrr.read_images(str(folder), on_error="ignore")
