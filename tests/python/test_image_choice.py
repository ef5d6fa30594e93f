"""Which samples a source means: patterns, kinds, splits, members and columns."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.dataset as pds
import pyarrow.parquet as pq
import pytest
from images import delivered, numbered, numbers_in, tiny_loader, write, write_tar, write_tars

import headrace as hr


def numbers(source, **options):
    """Which pictures the source gives, in its order."""
    loader = tiny_loader(hr.list_images(source, **options), shuffle=False)
    return [number for batch in loader for number in numbers_in(batch.images)]


def write_files(root, names):
    """File `i` holds picture `i`, in whatever its name says."""
    for number, name in enumerate(names.split()):
        if name.endswith(".tar"):
            write_tar(root / name, [("0.png", numbered(number))])
        elif name.endswith(".parquet"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table({"image": [numbered(number)], "label": [0]}), root / name)
        else:
            write(root / name, numbered(number))


@pytest.mark.parametrize(
    ("names", "remedy", "options", "expected"),
    [
        ("test-0.tar train-0.tar train-1.tar", "pattern", {"pattern": "train-*"}, [1, 2]),
        ("test-0.tar train-0.tar", "pattern", {"pattern": "*"}, [0, 1]),
        ("train/0.parquet val/0.parquet", "pattern", {"pattern": "val"}, [1]),
        ("d/coco_train2017_0.tar d/coco_val2017_0.tar", "pattern", {"pattern": "*val*"}, [1]),
        ("split=test/0.parquet split=train/0.parquet", "pattern", {"pattern": "*=train"}, [1]),
        ("a-0-of-1.parquet b-0-of-1.parquet", "pattern", {"pattern": "b-*"}, [1]),
        ("train/a/0.png train/b/0.png val/a/0.png", "splits", {"pattern": "train"}, [0, 1]),
        ("test/0.png train/0.png", "splits", {"classes": ["test", "train"]}, [0, 1]),
        ("train2017/0.png val2017/0.png", "splits", {"pattern": "val2017"}, [1]),
        ("seg_test/a/0.png seg_train/a/0.png", "splits", {"pattern": "seg_train"}, [1]),
        ("testset/a/0.png trainset/a/0.png", "splits", {"pattern": "trainset"}, [1]),
        ("birdsTrain0.tar birdsVal0.tar", "pattern", {"pattern": "*Val*"}, [1]),
        ("x-0-of-1-ab.parquet x-0-of-1-cd.parquet", "pattern", {"pattern": "*-cd.*"}, [1]),
        ("0.png 1.png metadata.csv", "that table", {"kind": "flat"}, [0, 1]),
        ("0.png 1.png 2.png thumbs/0.png", "kind='flat'", {"kind": "flat"}, [0, 1, 2, 3]),
        ("0.png 1.png 2.png thumbs/0.png", "pattern", {"pattern": "*.png"}, [0, 1, 2]),
        ("0.png a/0.png b/0.png", "kind='folders'", {"kind": "folders"}, [1, 2]),
        ("a/0.png a/1.png backup.tar", "kind='images'", {"kind": "images"}, [0, 1]),
        ("a.parquet b.tar", "kind='parquet'", {"kind": "tar"}, [1]),
        ("0.tar 1.tar.gz", "unpack", {"pattern": "*.tar"}, [0]),
        ("x-0-of-3.tar x-2-of-3.tar", "lacks x-1-of-3", {"pattern": "x-{0,2}-*"}, [0, 1]),
    ],
)
def test_a_folder_of_several_readings_names_what_settles_it(
    tmp_path, names, remedy, options, expected
):
    write_files(tmp_path, names)
    with pytest.raises(hr.Error, match=remedy):
        hr.list_images(tmp_path)
    assert numbers(tmp_path, **options) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("0.tar 0.parquet 1.tar 1.parquet", [0, 2]),  # As img2dataset writes them.
        ("a/0.png a/1.png b/0.png logo.png", [0, 1, 2]),
        ("car/0.png train/0.png", [0, 1]),
        ("bullet_train/0.png test_tube/0.png", [0, 1]),
        ("x-0-of-2-ab.parquet x-1-of-2-cd.parquet", [0, 1]),
        ("data/train-0.parquet data/train-1.parquet cover.png", [0, 1]),
    ],
)
def test_a_folder_of_one_reading_needs_no_argument(tmp_path, names, expected):
    write_files(tmp_path, names)
    assert numbers(tmp_path) == expected


@pytest.mark.parametrize(
    ("names", "link", "pattern"),
    [
        ("a/0.png c/0.png", "c/1.png", "*/0.png"),
        ("a/0.png c/0.png", "b", "{a,c}"),
        ("0.tar 2.tar", "1.tar", "[02].tar"),
        ("0.parquet 2.parquet", "1.parquet", "[02].parquet"),
    ],
)
def test_a_link_to_nothing_is_a_missing_file(tmp_path, names, link, pattern):
    write_files(tmp_path, names)
    for name in ("notes.txt", ".hidden"):
        (tmp_path / name).symlink_to("unmounted")
    assert numbers(tmp_path) == [0, 1]
    (tmp_path / link).symlink_to("unmounted")
    for source in (tmp_path, tmp_path / "*"):
        with pytest.raises(hr.NotFoundError, match=f"{link}: is a link to nothing"):
            hr.list_images(source)
    assert numbers(tmp_path, pattern=pattern) == [0, 1]


@pytest.mark.parametrize(
    ("member", "content", "column"),
    [
        ("label", b"3", "label"),
        ("class.txt", b"3", "class.txt"),
        ("json", b'{"class_id": 3}', "json.class_id"),
    ],
)
def test_what_may_be_a_tar_samples_label_is_not_passed_over(tmp_path, member, content, column):
    write_tar(tmp_path / "0.tar", [("0.png", numbered(0)), (f"0.{member}", content)])
    with pytest.raises(hr.UsageError, match=f"label_column='{column}' or 'none'"):
        hr.list_images(tmp_path)
    assert hr.list_images(tmp_path, label_column=column).labels.tolist() == [3]
    assert hr.list_images(tmp_path, label_column="none").labels.tolist() == [-1]


@pytest.mark.parametrize("scheme", ["file", "s3", "gs"])
def test_a_source_takes_wildcards_and_braces(serve, scheme):
    store = serve()
    write_files(store.bucket, "a-08.tar a-09.tar a-10.tar b-08.tar deep/er/a-11.tar odd[1]/0.tar")
    root = store.bucket if scheme == "file" else f"{scheme}://bucket"
    options = {"storage_options": store.storage_options}
    for pattern, expected in {
        "a-*.tar": [0, 1, 2],
        "?-08.tar": [0, 3],
        "a-0[89].tar": [0, 1],
        "{b,a}-08.tar": [3, 0],
        "a-{09..10}.tar": [1, 2],
        "**/a-1*": [2, 4],
        "odd[1]": [5],
    }.items():
        assert numbers(f"{root}/{pattern}", **options) == expected, pattern
    assert numbers([f"{root}/b-*.tar", f"{root}/a-{{08..09}}.tar"], **options) == [3, 0, 1]
    for pattern in ("c-*.tar", "{a,c}-08.tar", "{a,c}-*.tar", "a-{09..11}.tar"):
        with pytest.raises(hr.NotFoundError, match=r"c-|a-11"):
            hr.list_images(f"{root}/{pattern}", **options)


def test_braces_past_the_limit_are_refused(tmp_path):
    with pytest.raises(hr.UsageError, match="at most 1,000,000"):
        hr.list_images(f"{tmp_path}/{{0..9999}}-{{0..9999}}.tar")


def test_a_pattern_does_not_end_at_a_nul(tmp_path):
    write_files(tmp_path, "a.tar")
    with pytest.raises(hr.UsageError, match="NUL"):
        hr.list_images(tmp_path, pattern="a*\0b")


def test_parquet_folders_give_what_pyarrow_gives(tmp_path):
    rows = {
        "image": [numbered(i) for i in range(6)],
        "label": ["a b", "c/d", "é"] * 2,
        "year": [2020] * 3 + [2021] * 3,
    }
    pq.write_to_dataset(pa.table(rows), tmp_path, partition_cols=["year", "label"])
    write_files(tmp_path, "_SUCCESS _temporary/0.parquet .part.parquet")
    theirs = pds.dataset(tmp_path, partitioning="hive").to_table().to_pydict()
    ours = hr.list_images(tmp_path)
    assert [numbered(i) for i in numbers(ours)] == theirs["image"]
    assert [ours.classes[label] for label in ours.labels] == theirs["label"]
    assert hr.list_images(tmp_path, label_column="year").labels.tolist() == theirs["year"]


def test_parquet_may_hold_paths_in_place_of_images(tmp_path):
    write_files(tmp_path / "files", "0.png 1.png")
    hub = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    paths = ["files/0.png", str(tmp_path / "files/1.png")]
    for column in (
        {"url": paths},
        {"image": paths},
        {"image": pa.array([{"path": path} for path in paths], hub)},
        {"image": pa.array([{"bytes": numbered(0), "path": "gone.png"}, {"path": paths[1]}], hub)},
    ):
        pq.write_table(pa.table(column | {"label": [1, 0]}), tmp_path / "a.parquet")
        assert numbers(tmp_path / "a.parquet") == [0, 1]


def test_a_list_of_urls_keeps_its_commas(tmp_path):
    urls = ["s3://b/w_80,h_60/a.jpg", "s3://b/a;1|2.jpg", "s3://b/Smith, J.png", "s3://b/x,y"]
    for first in range(3):
        lines = urls[first:] + urls[:first]
        images = hr.list_images(write(tmp_path / "urls.txt", "\n".join(lines).encode()))
        assert [images.name(i) for i in range(len(images))] == lines
    unclear = write(tmp_path / "urls.txt", b"s3://b/x,1\n")
    with pytest.raises(hr.UsageError, match="kind='urls' or kind='table'"):
        hr.list_images(unclear)
    assert hr.list_images(unclear, kind="urls").name(0) == "s3://b/x,1"
    assert hr.list_images(unclear, kind="table").labels.tolist() == [1]


def test_columns_choose_among_tar_members_and_json_keys(tmp_path):
    members = []
    for i in range(2):
        meta = {"label": 5 + i, "scores": {"beauty": i + 0.5}, "tags": ["b", "a"][i:]}
        members += [(f"{i}.png", numbered(i)), (f"{i}.seg.png", numbered(10 + i))]
        members += [(f"{i}.json", json.dumps(meta).encode()), (f"{i}.kind", [b"dog", b"cat"][i])]
    shard = write_tar(tmp_path / "a.tar", members)
    with pytest.raises(hr.InvalidDataError, match=r"several images.*image_column"):
        hr.list_images(shard)
    assert numbers(shard, image_column="png") == [0, 1]
    assert numbers(shard, image_column="seg.png") == [10, 11]
    for column, labels in {
        "": [5, 6],
        "kind": [1, 0],
        "json.label": [5, 6],
        "scores.beauty": [0.5, 1.5],
        "tags": [[1, 0], [0, -1]],
        "none": [-1, -1],
    }.items():
        images = hr.list_images(shard, image_column="png", label_column=column)
        assert images.labels.tolist() == labels, column
    with pytest.raises(hr.InvalidDataError, match=r"'lable'.*json\.label"):
        hr.list_images(shard, image_column="png", label_column="lable")
    with pytest.raises(hr.InvalidDataError, match="not the image that is asked for"):
        hr.list_images(shard, image_column="jpg")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("0.png 0.cls 1.png", "sample 1: the label is empty"),
        ("0.png 1.png 1.cls", "sample 0: the label is empty"),
        ("0.png 0.txt 1.txt", "sample 1 has a .txt but no image"),
        ("0.png 1.png 0.cls 1.cls", "no image next to its label"),
        ("0.png 0.png", "several members named png"),
    ],
)
def test_a_sample_that_lacks_a_member_is_named(tmp_path, names, message):
    with pytest.raises(hr.InvalidDataError, match=message):
        hr.list_images(write_tar(tmp_path / "a.tar", [(name, b"1") for name in names.split()]))


def test_json_labels_are_seen_though_the_first_sample_lacks_one(tmp_path):
    members = [("0.png", b""), ("0.json", b"{}"), ("1.png", b""), ("1.json", b'{"label": 3}')]
    with pytest.raises(hr.InvalidDataError, match="sample 0: the label is empty"):
        hr.list_images(write_tar(tmp_path / "a.tar", members))


def test_a_subset_is_numbered_anew_and_has_a_manifest(tmp_path):
    write_tars(tmp_path, 12)
    images = hr.list_images(tmp_path)
    assert numbers(images[[9, 2, -1]]) == [9, 2, 11]
    assert numbers(images[images.labels == 1][1:]) == [5, 6, 7]
    images[::5].save(tmp_path / "saved")
    assert numbers(tmp_path / "saved") == [0, 5, 10]
    with pytest.raises(hr.UsageError, match="no sample 12"):
        images[[12]]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_listing_a_bucket_leaves_the_images_of_its_shards_unread(serve, scheme):
    store = serve()
    write_tars(store.bucket, 300, 2, lambda number: numbered(number, 100_000 + 97 * number))
    size = sum(shard.stat().st_size for shard in store.bucket.iterdir())
    options = store.storage_options | {"hedge": "false"}
    images = hr.list_images(f"{scheme}://bucket", storage_options=options, share_listing=False)
    assert images.labels.tolist() == hr.list_images(store.bucket).labels.tolist()
    assert sorted(delivered(tiny_loader(images))) == list(range(300))
    assert store.meter()["bytes_sent"] < 1.05 * size


def test_the_processes_of_a_host_list_remote_shards_once(serve):
    store = serve()
    write_tars(store.bucket, 200, 2)
    size = sum(shard.stat().st_size for shard in store.bucket.iterdir())
    script = "import headrace; assert len(headrace.list_images('s3://bucket')) == 200"
    environment = os.environ | store.environment
    ranks = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(3)]
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    assert store.meter()["bytes_sent"] < 1.5 * size

    options = {"storage_options": store.storage_options}
    assert len(hr.list_images("s3://bucket", **options)) == 200
    write_tars(store.bucket, 10, 2)
    assert numbers("s3://bucket", **options) == list(range(10))
