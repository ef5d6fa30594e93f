"""Batches in torch and JAX, and the training example."""

import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from images import delivered, encode, label_of, numbers_in, photo, tiny_loader, write_folders
from PIL import Image

import headrace as hr
from headrace._images import device

pytestmark = pytest.mark.usefixtures("one_torch_thread")

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_images.py"
FIELDS = ("images", "labels", "indices", "valid", "replaced")


def test_batches_go_to_torch_and_jax_without_a_copy(tmp_path):
    import jax.numpy as jnp

    write_folders(tmp_path, 3)
    (batch,) = hr.ImageLoader(tmp_path)
    assert (batch.images.shape, batch.images.dtype) == ((3, 3, 224, 224), np.float32)
    address = batch.images.ctypes.data
    assert torch.from_numpy(batch.images).data_ptr() == address
    assert jnp.from_dlpack(batch.images).unsafe_buffer_pointer() == address


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
def test_batches_arrive_on_a_device(tmp_path, target, dtype):
    file = encode(photo(64, 48))
    write_folders(tmp_path, 41, lambda _: file)
    settings = {"transform": hr.TrainTransform(640, dtype=dtype), "rank": 1, "world_size": 2}
    batches = list(hr.ImageLoader(tmp_path, 8, device=target, **settings))
    for tensors, arrays in zip(batches, hr.ImageLoader(tmp_path, 8, **settings), strict=True):
        for field in FIELDS:
            tensor, array = getattr(tensors, field), getattr(arrays, field)
            assert (tensor.device.type, tensor.shape) == (target, array.shape)
            assert str(tensor.dtype) == f"torch.{array.dtype}"
            assert np.array_equal(tensor.cpu().view(torch.uint8), array.view(np.uint8))


@pytest.mark.parametrize(("name", "message"), [("cuda:99", "CUDA devices"), ("tpu", "choose from")])
def test_a_device_that_is_not_there_is_named(tmp_path, name, message):
    write_folders(tmp_path, 1)
    with pytest.raises(hr.UsageError, match=message):
        tiny_loader(tmp_path, device=name)


def check_listing_in_a_group(folder):
    group = torch.distributed.group.WORLD
    # The other ranks would fail if they listed.
    source = folder if torch.distributed.get_rank() == 0 else folder / "nowhere"
    dataset = hr.list_images(source, group=group)
    assert delivered(tiny_loader(dataset, shuffle=False, world_size=1)) == list(range(5))
    with pytest.raises(hr.NotFoundError, match="nowhere"):
        hr.list_images(folder / "nowhere", group=group)


def test_one_rank_lists_for_its_group(tmp_path, on_all_ranks):
    write_folders(tmp_path, 5)
    on_all_ranks(check_listing_in_a_group, tmp_path)


@pytest.fixture
def pinned(monkeypatch):
    """Lets device="cuda" run without a GPU. Gives the memory that was pinned, and what was sent."""
    record = SimpleNamespace(lent=[], sent=[], on_lend=lambda: None)

    def lend(size, gpu):
        record.on_lend()
        record.lent.append(torch.empty(size, dtype=torch.uint8))
        return record.lent[-1]

    def send(tensor, gpu, non_blocking):
        record.sent.append(tensor)
        return tensor.clone()

    monkeypatch.setattr(device, "host_bytes", lend)
    monkeypatch.setattr(torch.Tensor, "to", send)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("Stream", "stream", "current_stream", "device"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    return record


def test_a_gpu_is_sent_the_very_memory_that_the_decoders_wrote(tmp_path, pinned):
    write_folders(tmp_path, 30)
    batches = list(tiny_loader(tmp_path, 7, device="cuda:0"))
    assert delivered(batches) == delivered(tiny_loader(tmp_path, 7))
    assert len(pinned.sent) == len(pinned.lent) == len(batches) * len(FIELDS)
    storages = [{each.untyped_storage() for each in side} for side in (pinned.sent, pinned.lent)]
    assert storages[0] == storages[1]


def test_cuda_is_the_device_that_is_current_once_the_group_starts(tmp_path, pinned, monkeypatch):
    write_folders(tmp_path, 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    loader = tiny_loader(tmp_path, device="cuda")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    monkeypatch.setattr("headrace._images.loader.ranks_of_framework", lambda: (1, 2))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(delivered(loader)) == 2
    torch.cuda.Stream.assert_called_once_with(torch.device("cuda:1"))


def test_a_signal_that_comes_while_memory_is_pinned_may_save_the_state(tmp_path, pinned):
    write_folders(tmp_path, 30)
    loader = tiny_loader(tmp_path, 2, device="cuda:0")
    positions = []
    pinned.on_lend = lambda: positions.append(loader.state_dict()["position"])
    batches = iter(loader)
    start = delivered([next(batches)])
    assert set(positions) == {0, 2}
    pinned.on_lend = loader.close
    with pytest.raises(hr.UsageError, match="may only read it"):
        next(batches)
    pinned.on_lend = lambda: None
    loader.close()
    assert start + delivered(loader) == delivered(tiny_loader(tmp_path, 2))


@pytest.mark.gpu
def test_pinned_memory_is_not_written_again_before_its_copy(tmp_path):
    write_folders(tmp_path, 200)
    loader = tiny_loader(tmp_path, 2, device="cuda")
    with torch.cuda.stream(loader._to_tensors._uploader._stream):
        torch.cuda._sleep(2_000_000_000)
    batches = list(loader)
    assert [n for batch in batches for n in numbers_in(batch.images.cpu())] == delivered(
        tiny_loader(tmp_path, 2)
    )


@pytest.fixture
def colours(tmp_path):
    """Three classes that a model can tell apart."""

    def content(number):
        colour = ("red", "green", "blue")[label_of(number, 25)]
        return encode(Image.blend(photo(40, 40, number), Image.new("RGB", (40, 40), colour), 0.5))

    write_folders(tmp_path / "bucket", 25, content)
    return tmp_path / "bucket"


def test_the_example_learns_and_resumes(colours, tmp_path, capsys):
    main = runpy.run_path(str(EXAMPLE))["main"]

    def train(checkpoint, epochs):
        options = f"--size 28 --batch-size 4 --epochs {epochs}".split()
        main(
            [
                str(colours),
                f"--validate={colours}",
                f"--checkpoint={tmp_path / checkpoint}",
                *options,
            ]
        )
        return [line.partition(", bottleneck")[0] for line in capsys.readouterr().out.splitlines()]

    whole = train("whole.pt", 4)
    assert whole[-1].endswith("accuracy 100%")
    assert train("parts.pt", 2) + train("parts.pt", 4) == whole


@pytest.mark.slow
def test_the_example_runs_under_torchrun_on_a_bucket(colours, serve, monkeypatch):
    for name, value in serve(root=colours.parent).environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d"
    launch += " --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    options = "s3://bucket --validate s3://bucket --size 28 --batch-size 2 --epochs 4"
    command = [sys.executable, *launch.split(), EXAMPLE, *options.split()]
    output = subprocess.check_output(command, text=True)
    epochs = [line for line in output.splitlines() if line.startswith("epoch")]
    assert len(epochs) == 4
    assert "accuracy 100%" in epochs[-1]
