"""The formats of torch.save before 1.6."""

import collections
import io
import os

import pytest
import torch
from old_files import tar_checkpoint
from states import assert_same, load_with_stock, noise, training_state

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage", "ignore:.*quantized")


def old_file(state):
    out = io.BytesIO()
    torch.save(state, out, _use_new_zipfile_serialization=False)
    return out.getvalue()


def weights():
    base = noise(torch.float32, 300, 200)
    views = {"base": base, "transposed": base.t(), "window": base[2:5, 3:9:2]}
    return collections.OrderedDict(views, count=noise(torch.int64, 3), epoch=4)


@pytest.mark.parametrize("write", [old_file, tar_checkpoint])
def test_an_old_file_loads_whole_and_in_slices_and_converts(cli, tmp_path, write):
    path = tmp_path / "old.pt"
    path.write_bytes(write(weights()))
    assert_same(hrt.load(path), load_with_stock(path))
    part = hrt.load(path, keys=["transposed"], slices={"transposed": slice(7, 9)})
    assert_same(part["transposed"], weights()["transposed"][7:9])
    cli("convert", path, tmp_path / "new.pt")
    assert_same(load_with_stock(tmp_path / "new.pt"), weights())


@pytest.mark.parametrize("write", [old_file, tar_checkpoint])
@pytest.mark.parametrize("kept", [0.003, 0.5, 0.95])
def test_an_old_file_that_is_cut_off_is_called_so(tmp_path, write, kept):
    content = write(weights())
    (tmp_path / "old.pt").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(hr.InvalidDataError, match="cut off"):
        hr.open(tmp_path / "old.pt")


def test_a_long_pickle_and_bytes_after_the_end_are_read_as_torch_does(tmp_path):
    state = training_state() | {"log": [f"line {i}" for i in range(50_000)]}
    (tmp_path / "old.pt").write_bytes(old_file(state) + os.urandom(100))
    assert_same(hrt.load(tmp_path / "old.pt"), state)


def test_the_storage_of_an_unknown_value_does_not_shift_the_others(tmp_path):
    quantized = torch.quantize_per_tensor(torch.ones(5), 0.1, 0, torch.qint32)
    known = {f"w{i}": noise(torch.int16, i + 1) for i in range(8)}
    state = {"module": torch.nn.Linear(2, 3), "quantized": quantized, **known}
    (tmp_path / "old.pt").write_bytes(old_file(state))
    assert_same(hrt.load(tmp_path / "old.pt", skip_unknown=True), known)
    with pytest.raises(hr.InvalidDataError, match=r"torch\.nn\.modules\.linear\.Linear"):
        hrt.load(tmp_path / "old.pt", keys=["module"])
