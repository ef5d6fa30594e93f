"""`progress` on loads, saves and conversions. test_files.py has how it behaves on a terminal."""

import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def state():
    return {"a": torch.ones(250_000), "b": torch.ones(500_000)}


CALLS = {
    "load": lambda url, **options: hrt.load(url, **options),
    "load_into": lambda url, **options: hrt.load_into(state(), url, **options),
    "iter_tensors": lambda url, **options: list(hrt.iter_tensors(url, read_ahead=1, **options)),
    "Reader": lambda url, **options: dcp.load(state(), storage_reader=hrt.Reader(url, **options)),
    "save": lambda url, **options: hrt.save(state(), url, overwrite=True, **options),
    "Writer": lambda url, **options: dcp.save(
        state(), storage_writer=hrt.Writer(url.parent / "dcp", overwrite=True, **options)
    ),
}


@pytest.fixture
def file(tmp_path):
    torch.save(state(), tmp_path / "state.pt")
    return tmp_path / "state.pt"


@pytest.mark.parametrize("call", CALLS)
def test_a_log_gets_one_bar_and_only_on_request(file, capfd, call):
    CALLS[call](file)
    assert not capfd.readouterr().err
    CALLS[call](file, progress=True)
    [line] = capfd.readouterr().err.splitlines()
    assert "100%  3.00 MB of 3.00 MB" in line
    assert str(file.parent) in line


def test_a_conversion_counts_what_it_writes(cli, file):
    done = cli("convert", file, file.parent / "b.safetensors", "--dtype=bf16", "--progress=on")
    assert "100%  1.50 MB of 1.50 MB" in done.stderr


def load_with_a_log_for_each_rank(file):
    with open(file.parent / f"{dist.get_rank()}.log", "w") as log:
        before = os.dup(2)
        os.dup2(log.fileno(), 2)
        hrt.load(file, group=dist.group.WORLD, progress=True)
        os.dup2(before, 2)
        os.close(before)


def test_ranks_that_load_together_show_one_bar(file, on_all_ranks):
    on_all_ranks(load_with_a_log_for_each_rank, file)
    logs = [log.read_text() for log in sorted(file.parent.glob("*.log"))]
    assert ["100%" in log for log in logs] == [True, False, False, False]
