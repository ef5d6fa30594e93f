"""A label keeps its value, and nothing renumbers the classes silently."""

import json
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from images import numbered, write, write_tar

import headrace as hr


def from_list(folder, labels, **options):
    return hr.list_images([(f"{i}.png", label) for i, label in enumerate(labels)], **options)


def from_arrow(folder, labels, **options):
    urls = [f"{i}.png" for i in range(len(labels))]
    return hr.list_images(pa.table({"url": urls, "label": labels}), **options)


def from_csv(folder, labels, **options):
    rows = "".join(f'{i}.png,"{"" if x is None else x}"\n' for i, x in enumerate(labels))
    return hr.list_images(write(folder / "a.csv", f"url,label\n{rows}".encode()), **options)


def from_parquet(folder, labels, **options):
    table = pa.table({"image": [numbered(i) for i in range(len(labels))], "label": labels})
    pq.write_table(table, folder / "a.parquet", row_group_size=2)
    return hr.list_images(folder / "a.parquet", **options)


def from_tar(folder, labels, **options):
    members = []
    for i, label in enumerate(labels):
        members += [(f"{i}.png", numbered(i)), (f"{i}.json", json.dumps({"label": label}).encode())]
    return hr.list_images(write_tar(folder / "a.tar", members), **options)


@pytest.fixture(params=[from_list, from_arrow, from_csv, from_parquet, from_tar])
def listed(request, tmp_path):
    return lambda labels, **options: request.param(tmp_path, labels, **options)


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([10, 2, 0], np.int64),
        ([-3, 2**62, 7], np.int64),
        ([0.5, 100.75, -1e-7], np.float64),
        ([[1, 2], [0, 30], [4, 4]], np.int64),
        ([[0.5, 1.0], [0.25, -3.0]], np.float64),
    ],
)
def test_numbers_keep_their_values(listed, labels, dtype):
    images = listed(labels)
    for each in (images, pickle.loads(pickle.dumps(images)), images[:]):
        assert (each.labels.tolist(), each.labels.dtype) == (labels, dtype)


def test_lists_of_names_are_padded_rows(listed):
    images = listed([["dog", "cat"], [], ["eel"]])
    assert images.classes == ["cat", "dog", "eel"]
    assert images.labels.tolist() == [[1, 0], [-1, -1], [2, -1]]


@pytest.mark.parametrize(
    "labels",
    [[2, None, 10], [2.5, float("nan"), 10.0], ["dog", None, "cat"], ["dog", "", "cat"]]
    + [["2", odd, "10"] for odd in ("NA", "null", "?", "two", "1O", "1,234", "#REF!")]
    + [["sea lion", odd, "zebra"] for odd in ("sea\u00a0lion", "sea  lion")]
    + [[[1], [None], [2]], [[0.5], [0.5, 1.5], [2.5]]],
)
def test_one_odd_label_is_an_error_that_names_its_row(listed, labels):
    with pytest.raises(hr.InvalidDataError, match=r"(row 1|line 3|sample 1): "):
        listed(labels)


def test_classes_fix_the_numbering(listed):
    classes = ["eel", "cat", "NA", "dog"]
    images = listed(["dog", "NA", "eel"], classes=classes)
    assert (images.labels.tolist(), images.classes) == ([3, 2, 0], classes)
    assert listed([3, 1], classes=classes).labels.tolist() == [3, 1]
    assert listed([30, 10], classes=[10, 20, 30]).labels.tolist() == [2, 0]
    for labels in (["dog", "ant"], [0, 4]):
        with pytest.raises(hr.InvalidDataError, match=r"(row 1|line 3|sample 1): .*not among"):
            listed(labels, classes=classes)


def test_a_limit_or_a_subset_keeps_the_numbering(listed):
    assert listed(["dog", "cat"], limit=1).labels.tolist() == [1]
    assert listed(["dog", "cat"])[:1].labels.tolist() == [1]
    renumbered = hr.list_images(listed(["dog", "cat"]), classes=["dog", "eel", "cat"])
    assert renumbered.labels.tolist() == [0, 2]


def test_labels_of_numpy_and_torch_keep_their_values():
    import torch

    for values in ([10, 2], [10.5, 2.0], [[1, 10], [2, 0]], [True, False]):
        for labels in (np.array(values), torch.tensor(values), pa.array(values)):
            assert from_list(None, labels).labels.tolist() == values
    mixed = [np.float16(0.5), torch.tensor(3, dtype=torch.bfloat16), Decimal("2.25"), np.uint8(200)]
    assert from_list(None, mixed).labels.tolist() == [0.5, 3, 2.25, 200]
    with pytest.raises(hr.InvalidDataError, match="row 1"):
        from_list(None, [1, 2**64])


@pytest.mark.parametrize(
    "kind",
    [
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "uint64",
        "float16",
        "float32",
        "float64",
        "decimal",
    ],
)
def test_every_arrow_number_keeps_its_value(tmp_path, kind):
    values = [100, 2] if "int" in kind else [-10.25, 2.0]
    if kind == "decimal":
        labels = pa.array(map(Decimal, values), pa.decimal128(9, 2))
    else:
        labels = pa.array(np.array(values, kind))
    for reader in (from_arrow, from_parquet):
        assert reader(tmp_path, labels).labels.tolist() == values


def test_semicolons_go_with_decimal_commas(tmp_path):
    table = write(tmp_path / "a.csv", b"url;label\na.png;0,5\nb.png;12\n")
    assert hr.list_images(table).labels.tolist() == [0.5, 12]
    with pytest.raises(hr.InvalidDataError, match=r"line 2.*thousands"):
        hr.list_images(write(table, b"url;label\na.png;1.234\nb.png;12\n"))


def test_an_empty_class_folder_never_shifts_the_others(tmp_path):
    write(tmp_path / "a/0.png", numbered(0))
    write(tmp_path / "c/0.png", numbered(1))
    (tmp_path / "b").mkdir()
    for _ in range(2):
        with pytest.raises(hr.UsageError, match=r"'b' has no images.*classes"):
            hr.list_images(tmp_path)
        write(tmp_path / "b/notes.txt", b"")
    assert hr.list_images(tmp_path, classes=["a", "b", "c"]).labels.tolist() == [0, 2]
    assert hr.list_images(tmp_path, classes=["c", "a"]).labels.tolist() == [1, 0]
    with pytest.raises(hr.InvalidDataError, match="'c' is not among classes"):
        hr.list_images(tmp_path, classes=["a", "b"])


def test_files_that_name_their_classes_differently_need_classes(tmp_path):
    for name, names in {"0": ["cat", "dog"], "1": ["dog", "cat"]}.items():
        features = json.dumps({"info": {"features": {"label": {"names": names}}}})
        table = pa.table({"image": [b"", b""], "label": [0, 1]}, metadata={"huggingface": features})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(hr.InvalidDataError, match=r"1\.parquet: names its classes otherwise"):
        hr.list_images(tmp_path)
    assert hr.list_images(tmp_path, classes=["cat", "dog"]).labels.tolist() == [0, 1, 1, 0]
