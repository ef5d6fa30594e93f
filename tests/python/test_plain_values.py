"""The values beside the tensors, which are rebuilt without running any stored code."""

import argparse
import collections
import datetime
import decimal
import fractions
import io
import os
import pathlib
import types
import uuid

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from states import SUFFIXES, assert_same, load_with_stock, noise, save_with_stock

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def harmless_values():
    stream = io.BytesIO(bytes(range(256)))
    stream.seek(3)
    zone = datetime.timezone(datetime.timedelta(hours=-3), "west")
    cube = np.arange(24, dtype=">i2").reshape(2, 3, 4)
    return {
        "stream": stream,
        "args": argparse.Namespace(rate=0.1, inner=types.SimpleNamespace(mean=torch.ones(3))),
        "losses": collections.deque([noise(torch.float32, 2, 3).t(), 0.5], maxlen=20),
        "queue": collections.deque("ab"),
        "times": (datetime.datetime(2020, 2, 29, 1, 2, 3, 200, zone), datetime.date(1999, 1, 2)),
        "spans": (datetime.time(23, 59), datetime.timedelta(-1, 2, 3)),
        "numbers": (decimal.Decimal("1.10"), fractions.Fraction(-1, 3), float("inf"), -(10**30)),
        "ranges": (range(1, 9, 2), slice(None, 3), ...),
        "names": (uuid.UUID(int=2**127), pathlib.PureWindowsPath("C:/a"), "a\\u\n\0\U0001f600"),
        "types": (int, np.float32, np.dtype("i2"), torch.strided, torch.qint8),
        "lists": (collections.defaultdict(list, a=[1]),),
        "arrays": (cube, cube.T, cube.transpose(1, 0, 2), np.array(["é", "ab"]), np.zeros((0, 2))),
        "scalars": (np.str_("é"), np.bool_(True), np.datetime64("2020-01-02"), {np.int64(-3): 1}),
    }


def assert_same_values(got, want):
    # NumPy's own unpickling swaps big-endian arrays or not, depending on the protocol.
    for a, b in zip(got.pop("arrays"), want.pop("arrays"), strict=True):
        np.testing.assert_array_equal(a, b)
    assert_same(got, want)


@pytest.mark.parametrize("protocol", range(6))
def test_harmless_values_load_in_every_protocol(tmp_path, protocol):
    state = harmless_values()
    if protocol < 2:
        del state["stream"]  # Python refuses to pickle it.
    torch.save(state, tmp_path / "state.pt", pickle_protocol=protocol)
    assert_same_values(hrt.load(tmp_path / "state.pt"), state)


@pytest.mark.parametrize(("source", "dest"), [("pt", "dcp"), ("dcp", "pt")])
def test_harmless_values_survive_a_conversion(cli, tmp_path, source, dest):
    path = save_with_stock(harmless_values(), tmp_path / f"source{SUFFIXES[source]}")
    cli("convert", path, copy := tmp_path / f"copy{SUFFIXES[dest]}", "--format", dest)
    assert_same_values(load_with_stock(copy), harmless_values())
    assert_same_values(hrt.load(copy), harmless_values())


def test_a_reader_that_trusts_nothing_gives_harmless_values(tmp_path):
    save_with_stock(harmless_values(), tmp_path / "dcp")
    state = dict.fromkeys(harmless_values())
    dcp.load(state, storage_reader=hrt.Reader(tmp_path / "dcp"), no_dist=True)
    assert_same_values(state, harmless_values())


def test_a_tensor_inside_a_value_can_be_resized(tmp_path):
    path = save_with_stock(harmless_values(), tmp_path / "state.pt")
    assert hrt.load(path)["args"].inner.mean.resize_(1000)[:3].tolist() == [1, 1, 1]


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize(
    "wrap",
    [
        lambda code: argparse.Namespace(hook=code),
        lambda code: collections.deque([code]),
        lambda code: Call(slice, (code,)),
        lambda code: Call(io.BytesIO, (), (b"", 0, {"hook": code})),
        lambda code: Call(datetime.timezone, (code,)),
        lambda code: np.array([code], dtype=object),
        lambda code: Call(set, (range(10**18),)),
        lambda code: Call(bytearray, (10**18,)),
        lambda code: Call(fractions.Fraction, ("1e999999999",)),
    ],
)
def test_a_harmless_class_is_no_way_to_run_code_or_to_hang(tmp_path, wrap):
    value = wrap(Call(os.mkdir, (str(tmp_path / "ran"),)))
    path = save_with_stock({"w": torch.ones(2), "value": value}, tmp_path / "state.pt")
    with pytest.raises(hr.InvalidDataError, match="only running its code"):
        hrt.load(path)
    assert_same(hrt.load(path, skip_unknown=True), {"w": torch.ones(2)})
    assert not (tmp_path / "ran").exists()


class Net(torch.nn.Linear):
    pass


@pytest.mark.parametrize("weights", [lambda: torch.eye(2).to_sparse(), lambda: Net(2, 2)])
def test_no_message_advises_leaving_out_the_weights(cli, tmp_path, weights):
    path = save_with_stock({"model": weights(), "mean": torch.ones(2)}, tmp_path / "state.pt")
    with pytest.raises(hr.InvalidDataError, match=r"torch\.load") as caught:
        hrt.load(path)
    assert "skip_unknown" not in str(caught.value)
    for dest in ("copy.pt", "copy.safetensors"):
        assert "--drop-values" not in cli("convert", path, tmp_path / dest, status=2).stderr


def test_a_file_of_one_unknown_object_never_passes_for_an_empty_one(cli, tmp_path):
    path = save_with_stock(Net(2, 2), tmp_path / "module.pt")
    with pytest.raises(hr.InvalidDataError, match="state_dict"):
        hrt.load(path, skip_unknown=True)
    refused = cli("convert", path, tmp_path / "copy.pt", "--drop-values", status=2)
    assert "state_dict" in refused.stderr
