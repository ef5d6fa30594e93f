"""Captions and other targets arrive in the row of their image."""

import json
import pickle
import runpy

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT
from images import encode, numbered, numbers_in, photo, tiny_loader, write, write_tar
from PIL import Image

import headrace as hr

COUNT = 14


def caption(number):
    return f'№ {number}, "quoted"\nand a second line'


def write_source(root, kind, content=numbered):
    """Sample `i` has the fields "txt" and "rank", and the label i / 4."""
    samples = range(COUNT)
    columns = {
        "txt": [caption(i) for i in samples],
        "rank": [100 + i for i in samples],
        "label": [i / 4 for i in samples],
    }
    if kind == "tar":
        for shard in (0, 1):
            members = []
            for i in samples[7 * shard : 7 * shard + 7]:
                meta = json.dumps({"rank": 100 + i, "label": i / 4}).encode()
                members += [(f"{i}.json", meta), (f"{i}.png", content(i))]
                members += [(f"{i}.txt", caption(i).encode())]
            write_tar(root / f"{shard}.tar", members)
        return root
    if kind == "parquet":
        table = pa.table(columns | {"image": [content(i) for i in samples]})
        pq.write_table(table, root / "a.parquet", row_group_size=4)
        return root
    table = pa.table(
        columns | {"url": [str(write(root / f"{i}.png", content(i))) for i in samples]}
    )
    if kind == "arrow":
        return table
    if kind == "parquet of urls":
        pq.write_table(table, root / "a.parquet")
        return root / "a.parquet"
    table.to_pandas().to_csv(root / "a.csv")
    return root / "a.csv"


def rows_of(loader):
    """The pictures of an epoch, after checking what came with each."""
    seen = []
    for batch in loader:
        images, labels = batch
        numbers = numbers_in(images)
        assert labels.tolist() == [i / 4 for i in numbers]
        assert batch.fields["txt"] == [caption(i) for i in numbers]
        assert batch.fields["rank"] == [100 + i for i in numbers]
        seen += numbers
    return seen


KINDS = ["tar", "parquet", "csv", "arrow", "parquet of urls"]


@pytest.mark.parametrize("kind", KINDS)
def test_fields_stay_with_their_image(tmp_path, kind):
    source = write_source(tmp_path, kind)
    images = hr.list_images(source, fields=["txt", "rank", "__key__"])
    order = rows_of(tiny_loader(images))
    assert sorted(order) == list(range(COUNT))
    assert order == [i for batch in tiny_loader(source) for i in batch.indices]
    assert rows_of(tiny_loader(pickle.loads(pickle.dumps(images)))) == order
    assert rows_of(tiny_loader(images[[12, 3, 4]], shuffle=False)) == [12, 3, 4]
    shares = [rows_of(tiny_loader(images, rank=rank, world_size=3)) for rank in range(3)]
    assert set().union(*shares) == set(range(COUNT))

    (batch,) = tiny_loader(images, COUNT, shuffle=False)
    keys = [str(i) if kind == "tar" else images.name(i) for i in range(COUNT)]
    assert batch.fields["__key__"] == keys
    with pytest.raises(hr.InvalidDataError, match=r"'text'.*txt"):
        hr.list_images(source, fields=["text"])


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_stand_in_brings_its_own_fields(tmp_path, kind):
    source = write_source(tmp_path, kind, lambda i: b"bad" if i == 5 else numbered(i))
    seen = rows_of(tiny_loader(source, fields=["txt", "rank"], on_error="replace"))
    assert (len(seen), 5 in seen) == (COUNT, False)


def test_fields_follow_a_sampler_through_shards(tmp_path):
    source = write_source(tmp_path, "tar")
    assert rows_of(tiny_loader(source, fields=["txt", "rank"], sampler=[13, 0, 13])) == [13, 0, 13]


def test_tar_members_are_typed_by_their_extension(tmp_path):
    meta = {"box": [1, 2.5], "exif": {"Model": "X"}, "none": None}
    members = {"png": numbered(0), "mask.png": numbered(9), "cls": b"7\n", "txt": b"007"}
    members["json"] = json.dumps(meta).encode()
    shard = write_tar(tmp_path / "a.tar", [(f"dir/a.{k}", v) for k, v in members.items()])
    expected = {"mask.png": numbered(9), "cls": 7, "txt": "007", "json": meta, "box": [1, 2.5]}
    expected |= {"exif.Model": "X", "json.none": None, "__key__": "dir/a"}
    (batch,) = tiny_loader(shard, fields=list(expected))
    assert batch.fields == {name: [value] for name, value in expected.items()}


def test_parquet_fields_are_what_pyarrow_gives(tmp_path):
    columns = {
        "text": ["", None],
        "blob": [b"\xff\0", b""],
        "flag": [True, False],
        "boxes": [[[0.5, 1.0]], []],
        "meta": [{"size": 2**62, "tags": ["é"]}, None],
    }
    pq.write_table(pa.table(columns | {"image": [numbered(0)] * 2}), tmp_path / "a.parquet")
    (batch,) = tiny_loader(tmp_path, fields=list(columns), shuffle=False)
    assert batch.fields == columns


def test_a_sample_without_its_caption_is_named(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("a.png", b""), ("a.txt", b""), ("b.png", b"")])
    with pytest.raises(hr.InvalidDataError, match=r"sample b: has no \.txt"):
        hr.list_images(shard, fields=["txt"])


@pytest.mark.parametrize("device", [None, "cpu"])
def test_rows_of_labels_arrive_as_rows(tmp_path, device):
    for labels in ([[1, 2], [3, -1], [0, 5]], [[0.1, 2.0], [3.0, 4.0], [5.0, 6.0]]):
        source = [(write(tmp_path / f"{i}.png", numbered(i)), x) for i, x in enumerate(labels)]
        batches = tiny_loader(source, 2, shuffle=False, device=device)
        assert [rows.tolist() for _, rows in batches] == [labels[:2], labels[2:]]


def figures_of(example, arguments, capsys):
    """The number that ends each epoch's line."""
    runpy.run_path(str(ROOT / "examples" / example))["main"](arguments.split())
    return [float(line.split()[-1].rstrip("%")) for line in capsys.readouterr().out.splitlines()]


def tinted(colour, seed):
    return encode(Image.blend(photo(24, 24, seed), Image.new("RGB", (24, 24), colour), 0.7))


def test_the_clip_example_learns_captions(tmp_path, capsys, one_torch_thread):
    colours = ["red", "green", "blue", "yellow", "black", "white", "purple", "orange"]
    members = []
    for i, colour in enumerate(colours):
        members += [(f"{i}.jpg", tinted(colour, i)), (f"{i}.txt", f"a {colour} picture".encode())]
    shard = write_tar(tmp_path / "a.tar", members)
    matched = figures_of("train_clip.py", f"{shard} --size 20 --batch-size 8 --epochs 25", capsys)
    assert (matched[0] < 50, matched[-1]) == (True, 100)


def test_the_regression_example_learns_a_float(tmp_path, capsys, one_torch_thread):
    rows = ["path,brightness"]
    for i, level in enumerate(np.linspace(0, 255, 32)):
        write(tmp_path / f"{i}.jpg", tinted((int(level),) * 3, i))
        rows.append(f"{i}.jpg,{level / 255:.4f}")
    table = write(tmp_path / "a.csv", "\n".join(rows).encode())
    options = "--target brightness --size 20 --batch-size 8 --epochs 10"
    errors = figures_of("train_regression.py", f"{table} {options}", capsys)
    assert errors[-1] < 0.05 < errors[0]
