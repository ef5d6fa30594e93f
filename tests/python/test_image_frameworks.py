"""Batches in torch and JAX, and the training example."""

import contextlib
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from images import delivered, encode, label_of, photo, tiny_loader, write_folders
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


class LateStream:
    """Stands in for torch's streams, making each copy as late as a GPU might."""

    def __init__(self):
        self.queued, self.done = [], 0

    def run_until(self, count):
        for destination, source in self.queued[self.done : count]:
            destination[:] = source
        self.done = max(self.done, count)

    def Event(stream):
        class Event:
            count = 0

            def record(self, _):
                self.count = len(stream.queued)

            def synchronize(self):
                stream.run_until(self.count)

        return Event()

    def stream(self, _):
        return contextlib.nullcontext()

    def current_stream(self, _):
        return self

    def wait_stream(self, _):
        self.run_until(len(self.queued))


def test_the_ring_reuses_a_buffer_only_after_its_copy(monkeypatch):
    stream = LateStream()
    monkeypatch.setattr(device, "SLOT_BYTES", 100)
    monkeypatch.setattr(torch, "get_device_module", lambda _: stream)
    monkeypatch.setattr(
        torch.Tensor, "copy_", lambda *pair, non_blocking: stream.queued.append(pair)
    )
    ring = device.UploadRing(torch.device("cpu"))
    for size in (1, 100, 1234):
        sources = [torch.rand(size), torch.arange(size), torch.rand(size) < 0.5]
        assert all(map(torch.equal, ring.upload(sources), sources))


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
