"""hrt.iter_tensors, against files that safetensors and torch wrote."""

import threading
import weakref

import pytest
import safetensors.torch
import torch
import torch.distributed as dist

import headrace as hr
import headrace.torch as hrt
from headrace.torch import _read_ahead

TENSOR_BYTES = 64 * 256 * 4


def layers():
    generator = torch.Generator().manual_seed(0)
    return {f"layer.{i:02}": torch.randn(64, 256, generator=generator) for i in range(24)}


@pytest.fixture
def served(serve):
    server = serve()
    safetensors.torch.save_file(layers(), server.bucket / "model.safetensors")
    return server


@pytest.mark.parametrize("read_ahead", [1, 8 * TENSOR_BYTES, 1 << 30])
def test_it_yields_every_tensor_in_order_and_reads_it_once(served, read_ahead):
    url, options = "s3://bucket/model.safetensors", served.storage_options
    checkpoint = hr.open(url, storage_options=options)
    before = served.meter()["bytes_sent"]
    found = list(hrt.iter_tensors(checkpoint, read_ahead=read_ahead))
    assert [name for name, _ in found] == list(layers())
    torch.testing.assert_close(dict(found), layers(), rtol=0, atol=0)
    assert served.meter()["bytes_sent"] - before <= 1.01 * 24 * TENSOR_BYTES


def test_it_chooses_renames_and_converts_and_passes_over_plain_values(tmp_path):
    state = {"model": {"w": torch.rand(3, 2), "n": torch.tensor(7), "none": torch.empty(0)}}
    torch.save(state | {"step": 3, "other": torch.ones(2)}, tmp_path / "a.pt")
    found = hrt.iter_tensors(
        tmp_path / "a.pt", dtype=torch.bfloat16, keys="MODEL", rename=str.upper
    )
    expected = {
        "MODEL.W": state["model"]["w"].bfloat16(),
        "MODEL.N": torch.tensor(7),
        "MODEL.NONE": torch.empty(0).bfloat16(),
    }
    torch.testing.assert_close(dict(found), expected, rtol=0, atol=0)
    with pytest.raises(hr.NotFoundError, match="has no tensor 'modle'"):
        hrt.iter_tensors(tmp_path / "a.pt", keys="modle")
    with pytest.raises(hr.UsageError, match="read_ahead"):
        hrt.iter_tensors(tmp_path / "a.pt", read_ahead="1GB")


def test_it_reads_ahead_within_its_window_and_stops_when_closed(served, monkeypatch):
    alive, allocate = weakref.WeakSet(), _read_ahead.allocate

    def counted(*arguments):
        tensor = allocate(*arguments)
        alive.add(tensor.untyped_storage())
        return tensor

    monkeypatch.setattr(_read_ahead, "allocate", counted)
    url, options = "s3://bucket/model.safetensors", served.storage_options
    tensors = hrt.iter_tensors(url, read_ahead=8 * TENSOR_BYTES, storage_options=options)
    counts = [len(alive) for _ in zip(range(12), tensors, strict=False)]
    assert min(counts) >= 6 and max(counts) <= 10
    tensors.close()
    assert not [each for each in threading.enumerate() if "read-ahead" in each.name]


def test_a_file_replaced_meanwhile_is_an_error(served):
    url, options = "s3://bucket/model.safetensors", served.storage_options
    tensors = hrt.iter_tensors(url, read_ahead=1, storage_options=options)
    next(tensors)
    hrt.save({"other": torch.ones(1 << 20)}, url, storage_options=options, overwrite=True)
    with pytest.raises(hr.ChangedError):
        list(tensors)


def iterate_together(options, ranks_per_host):
    expected = layers()
    for name, tensor in hrt.iter_tensors(
        "s3://bucket/model.safetensors",
        read_ahead=16 * TENSOR_BYTES,
        group=dist.group.WORLD,
        ranks_per_host=ranks_per_host,
        storage_options=options,
    ):
        dist.barrier()
        assert torch.equal(tensor, expected.pop(name))
    assert not expected


@pytest.mark.parametrize("hosts", [1, 2])
def test_ranks_read_each_byte_once_for_each_host(served, on_all_ranks, hosts):
    on_all_ranks(iterate_together, served.storage_options, 4 // hosts)
    headers = 4 * (256 << 10)
    assert served.meter()["bytes_sent"] <= hosts * 24 * TENSOR_BYTES + headers
