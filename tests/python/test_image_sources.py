"""Every source of images: folders, tables, Parquet, tar shards and manifests."""

import os
import pickle
import subprocess
import sys
import tarfile

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT
from images import (
    CLASSES,
    WRITERS,
    delivered,
    label_of,
    numbered,
    numbers_in,
    tiny_loader,
    write,
    write_folders,
    write_parquet,
    write_tar,
    write_tars,
)

import headrace as hr

MANIFESTS = ROOT / "tests" / "samples" / "manifests"


def records(dataset):
    return [(dataset.name(i), dataset.classes[label]) for i, label in enumerate(dataset.labels)]


def in_order(source, **options):
    return delivered(tiny_loader(source, shuffle=False, **options))


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("scheme", ["file", "s3", "gs"])
def test_every_format_on_every_store(serve, kind, scheme):
    store = serve()
    WRITERS[kind](store.bucket / "train", 14)
    root = f"file://{store.bucket}" if scheme == "file" else f"{scheme}://bucket"
    options = {"storage_options": store.storage_options | {"hedge": "false"}}
    dataset = hr.list_images(f"{root}/train", **options)
    assert dataset.labels.tolist() == [label_of(i, 14) for i in range(14)]
    assert dataset.classes == (["0", "1", "2"] if kind == "tar" else CLASSES)

    dataset.save(f"{root}/train.manifest")
    before = store.meter()["requests"]
    copies = [
        hr.list_images(f"{root}/train.manifest", **options),
        pickle.loads(pickle.dumps(dataset)),
    ]
    assert store.meter()["requests"] - before <= 2
    for each in (dataset, *copies):
        assert records(each) == records(dataset)
        assert in_order(each) == list(range(14))
    for source in ("train", "train.manifest"):
        first = hr.list_images(f"{root}/{source}", limit=6, **options)
        assert first.classes == dataset.classes
        assert sorted(delivered(tiny_loader(pickle.loads(pickle.dumps(first))))) == list(range(6))


def test_one_request_for_each_image(serve):
    store = serve()
    write_folders(store.bucket, 40)
    loader = tiny_loader("s3://bucket", storage_options=store.storage_options)
    before = store.meter()["requests"]
    list(loader)
    stats = loader.stats()
    assert stats["requests"] - stats["hedges"] == 40
    assert 40 <= store.meter()["requests"] - before <= stats["requests"]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_faulty_store_gives_the_same_epoch(serve, kind):
    store = serve(faults="mixed=25%:200ms,seed=3")
    WRITERS[kind](store.bucket, 40)
    loader = tiny_loader("s3://bucket", storage_options=store.storage_options)
    assert delivered(loader) == delivered(tiny_loader(store.bucket))


@pytest.mark.parametrize("scheme", ["file", "s3", "gs"])
def test_keys_are_literal_and_clutter_is_left_out(serve, scheme):
    store = serve()
    names = ["a b/1+1 %41.JPEG", "a b/deep/x?#.jpg", "a-b/&=.Png", "crème/é.webp"]
    for number, name in enumerate(names):
        write(store.bucket / name, numbered(number))
    clutter = ".DS_Store README.md logo.png crème/._é.webp crème/notes.txt .ipynb_checkpoints/a.png"
    for name in [*clutter.split(), "__MACOSX/crème/a.png"]:
        write(store.bucket / name, b"clutter")
    url = store.bucket if scheme == "file" else f"{scheme}://bucket/"
    dataset = hr.list_images(url, storage_options=store.storage_options)
    assert dataset.classes == ["a b", "a-b", "crème"]
    assert dataset.labels.tolist() == [0, 0, 1, 2]
    assert in_order(dataset) == [0, 1, 2, 3]
    urls = [dataset.name(i) for i in range(4)]
    assert in_order(urls, storage_options=store.storage_options) == [0, 1, 2, 3]
    assert hr.fetch(urls, storage_options=store.storage_options) == list(map(numbered, range(4)))


def test_folders_match_torchvisions_image_folder(tmp_path):
    from torchvision.datasets import ImageFolder

    for number, name in enumerate(["a", "B", "a-b", "a.b", "a0", "10", "9"]):
        write(tmp_path / "train" / name / "x.png", numbered(number))
    write(tmp_path / "elsewhere" / "y.png", numbered(7))
    (tmp_path / "train" / "linked").symlink_to(tmp_path / "elsewhere")
    theirs, ours = ImageFolder(tmp_path / "train"), hr.list_images(tmp_path / "train")
    assert ours.classes == theirs.classes
    assert {ours.name(i): label for i, label in enumerate(ours.labels)} == dict(theirs.samples)


def test_a_flat_folder_has_no_labels(tmp_path):
    write(tmp_path / "0.png", numbered(0))
    dataset = hr.list_images(tmp_path)
    assert (dataset.labels.tolist(), dataset.classes, in_order(dataset)) == ([-1], [], [0])


@pytest.mark.parametrize("pattern", ["c{0:03}/{1}.jpg", "all/img_{1:05}.jpg", "é{0}/é{1:x}.jpg"])
def test_listings_of_many_pages_are_whole_and_ordered(serve, pattern):
    store = serve(faults="short-page=30%")
    names = sorted(pattern.format(i % 37, i * 7) for i in range(3500))
    original = write(store.root / "original", b"x")
    for name in names:
        (store.bucket / name).parent.mkdir(exist_ok=True)
        os.link(original, store.bucket / name)
    for root in ("s3://bucket", "gs://bucket", store.bucket):
        dataset = hr.list_images(root, storage_options=store.storage_options)
        assert [dataset.name(i) for i in range(len(dataset))] == [f"{root}/{n}" for n in names]


def test_urls_come_as_a_list_or_an_arrow_table(serve, monkeypatch):
    store = serve()
    paths = write_folders(store.bucket, 4)
    monkeypatch.chdir(store.bucket)
    keys = [path.relative_to(store.bucket) for path in paths]
    urls = [str(keys[0]), str(paths[1]), f"s3://bucket/{keys[2]}", f"gs://bucket/{keys[3]}"]
    names = ["dog", "cat", "dog", "eel"]
    for source, labels, classes in [
        (urls, [-1] * 4, []),
        (zip(urls, names, strict=True), [1, 0, 1, 2], ["cat", "dog", "eel"]),
        (list(zip(urls, [10, 2, 0, 2], strict=True)), [10, 2, 0, 2], list(map(str, range(11)))),
        (
            pa.table({"Class": names, "id": [0.5] * 4, "URL": urls}),
            [1, 0, 1, 2],
            ["cat", "dog", "eel"],
        ),
        (
            pa.table({"path": urls, "label": pa.array(names).dictionary_encode()}),
            [1, 0, 1, 2],
            ["cat", "dog", "eel"],
        ),
        (pa.table({"url": ["x", *urls], "label": [9, 1, 0, 1, 0]})[1:], [1, 0, 1, 0], ["0", "1"]),
    ]:
        dataset = hr.list_images(source, storage_options=store.storage_options)
        assert (dataset.labels.tolist(), dataset.classes) == (labels, classes)
        assert in_order(dataset) == [0, 1, 2, 3]


def test_web_addresses_are_fetched_and_their_queries_stay_secret(serve):
    store = serve()
    write(store.bucket / "0.png", numbered(0))
    urls = [f"{store.endpoint}/bucket/{name}.png?token=SECRET" for name in ("0", "gone")]
    assert in_order(urls[:1]) == [0]
    with pytest.raises(hr.NotFoundError, match=r"gone\.png") as error:
        in_order(urls)
    assert "SECRET" not in str(error.value)


CLEAN = 'url,label\na/1.jpg,crème\n"b/2,3.jpg",dog\n'
SAVED_OTHERWISE = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "semicolons": "sep=;\nurl;label\na/1.jpg;crème\nb/2,3.jpg;dog\n;\n",
    "tabs": "Label\tImage URL\ncrème\ta/1.jpg\ndog\tb/2,3.jpg\n",
    "title and gaps": "My images,\n\n" + CLEAN.replace("\n", "\n,\n"),
    "padded": 'url , label,,\n a/1.jpg\u00a0, crème ,,\n "b/2,3.jpg" ,"dog",,\n',
    "index and notes": ',url,label,note\n0,a/1.jpg,crème,"a ""b""\nc"\n1,"b/2,3.jpg",dog\n',
    "no header": CLEAN.removeprefix("url,label\n"),
    "joined": CLEAN.replace("crème\n", "crème\nurl,label\n"),
}


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_a_table_saved_otherwise_gives_the_same_dataset(tmp_path, form):
    table = write(tmp_path / "table.csv", SAVED_OTHERWISE[form].encode())
    expected = [(f"{tmp_path}/a/1.jpg", "crème"), (f"{tmp_path}/b/2,3.jpg", "dog")]
    assert records(hr.list_images(table)) == expected


def test_names_do_not_depend_on_the_locale(tmp_path):
    table = write(tmp_path / "table.csv", CLEAN.encode())
    script = "import sys, headrace; print(ascii(headrace.list_images(sys.argv[1]).classes))"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", script, table], env=os.environ | locale)
    assert output.decode().strip() == ascii(["crème", "dog"])


def test_columns_can_be_named_and_integer_labels_keep_their_values(tmp_path):
    table = write(tmp_path / "table.csv", b"where,what\na.jpg,10.0\nb.jpg,2\n")
    named = hr.list_images(table, url_column="where", label_column="what")
    assert named.labels.tolist() == [10, 2]
    assert hr.list_images(table, url_column="where", label_column="none").classes == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode("cp1252"), "line 2: not UTF-8"),
        (b"", "no header"),
        (b"url,label\n", "no rows"),
        (b"where,what\na.jpg,1\n", "url_column"),
        (b"url,kind\na.jpg,1\n", "among url, kind.*label_column"),
        (b"url,url,label\na.jpg,b.jpg,1\n", "several columns"),
        (b"url,label\na.jpg,1\nb.jpg\n", "line 3: the label is empty"),
        (b"url,label\na,b.jpg,1\n", "line 2: 3 cells"),
        (b"url,label\na.jpg,1\nTotal,1\n", "line 3: 'Total'"),
        (b'url,label\n"a.jpg,1\n', "never closed"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, content, message):
    with pytest.raises(hr.InvalidDataError, match=f"table.csv.*{message}"):
        hr.list_images(write(tmp_path / "table.csv", content))


def test_the_hubs_parquet_layout(tmp_path):
    images = [{"bytes": numbered(i), "path": f"{i}.png"} for i in range(3)]
    features = '{"info": {"features": {"label": {"names": ["zero", "one", "two"]}}}}'
    table = pa.table({"label": [2, 0, -1], "image": images}, metadata={"huggingface": features})
    pq.write_table(table, tmp_path / "a.parquet", compression="zstd")
    dataset = hr.list_images(tmp_path / "a.parquet")
    assert (dataset.labels.tolist(), dataset.classes) == ([2, 0, -1], ["zero", "one", "two"])
    assert in_order(dataset) == [0, 1, 2]


def test_shards_are_named_by_a_range_or_a_list(tmp_path):
    write_tars(tmp_path, 12, shards=4)
    assert in_order(f"{tmp_path}/train-{{000..002}}.tar") == list(range(9))
    assert in_order([tmp_path / "train-000.tar", tmp_path / "train-001.tar"]) == list(range(6))
    with pytest.raises(hr.NotFoundError, match=r"train-004\.tar"):
        hr.list_images(f"{tmp_path}/train-{{003..004}}.tar")


def test_a_shard_packed_from_a_folder(tmp_path):
    folder = tmp_path / "samples" / ("long-é" * 30)
    for name, content in [
        ("0.PNG", numbered(0)),
        ("0.json", b"{}"),
        ("._0.PNG", b"x"),
        ("0.cls", b"dog\r\n"),
    ]:
        write(folder / name, content)
    for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(tmp_path / "a.tar", "w", format=format) as archive:
            archive.add(tmp_path / "samples", ".")
        dataset = hr.list_images(tmp_path / "a.tar")
        assert (dataset.classes, in_order(dataset)) == (["dog"], [0])


@pytest.mark.parametrize("write_shards", [write_tars, write_parquet])
def test_cut_and_replaced_shards_are_named(tmp_path, write_shards):
    write_shards(tmp_path, 8, 1, lambda number: numbered(number) + os.urandom(2000))
    (shard,) = tmp_path.iterdir()
    dataset = hr.list_images(tmp_path)
    shard.write_bytes(shard.read_bytes()[:9000])
    with pytest.raises(hr.InvalidDataError, match=shard.name):
        hr.list_images(tmp_path)
    with pytest.raises(hr.ChangedError, match=shard.name):
        in_order(dataset)


def test_a_damaged_manifest_is_refused(tmp_path):
    write_folders(tmp_path, 3)
    hr.list_images(tmp_path).save(tmp_path / "saved")
    whole = (tmp_path / "saved").read_bytes()
    for content, message in [
        (whole[:-1], "damaged"),
        (whole.replace(b"bee", b"bed"), "damaged"),
        (whole.replace(b" 2\n", b" 3\n", 1), "version '3'"),
    ]:
        with pytest.raises(hr.InvalidDataError, match=message):
            hr.list_images(write(tmp_path / "saved", content))


@pytest.mark.parametrize("name", ["tar-v1", "parquet-v1", "tar-v2", "parquet-v2", "table-v2"])
def test_stored_manifests_still_open(minio, name):
    """MinIO's versions depend only on the content, so the stored ones hold."""
    client = boto3.client(
        "s3",
        endpoint_url=minio["endpoint_url"],
        aws_access_key_id=minio["access_key_id"],
        aws_secret_access_key=minio["secret_access_key"],
    )
    files = {shard.name: shard.read_bytes() for shard in MANIFESTS.glob("shard.*")}
    for key, content in (files | {f"{i}.png": numbered(i) for i in range(3)}).items():
        client.put_object(Bucket="test", Key=f"stored/{key}", Body=content)
    images = hr.list_images(MANIFESTS / f"{name}.manifest", storage_options=minio)
    (batch,) = tiny_loader(images, shuffle=False)
    if name.endswith("v1"):
        assert (numbers_in(batch.images), batch.labels.tolist()) == ([0, 1, 2], [1, 0, 1])
        assert images.classes == ["cat", "dog"]
    else:
        assert (numbers_in(batch.images), images.labels.tolist()) == ([2, 0], [[2, 0.5], [0, 0.5]])
        assert images.fields == ["txt", "__key__"]


def test_other_sources_are_refused_with_the_remedy(tmp_path):
    for source, kind, message in [
        (tmp_path / "nowhere", hr.NotFoundError, "nowhere"),
        (write(tmp_path / "a.jpg", b"x"), hr.UsageError, "is one image"),
        (write(tmp_path / "a.tar.gz", b"x"), hr.UsageError, "unpack"),
        (write_tar(tmp_path / "a.tar", [("a.cls", b"1")]), hr.InvalidDataError, "no image next to"),
        (
            write_tar(tmp_path / "b.tar", [("a.1.jpg", b""), ("a.2.jpg", b"")]),
            hr.InvalidDataError,
            "several",
        ),
        ([], hr.InvalidDataError, "no rows"),
        ([("a.jpg", 1, 2)], hr.UsageError, "row 0"),
        ({"a.jpg": 1}, hr.UsageError, "dict"),
        (pa.table({"url": ["a.jpg", None]}), hr.InvalidDataError, "row 1: the URL is empty"),
    ]:
        with pytest.raises(kind, match=message):
            hr.list_images(source)
