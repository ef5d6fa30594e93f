"""`headrace convert`: stock libraries write its input and read its output."""

import argparse
import itertools
import json
import os
import random
import subprocess
import time
import zipfile

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from conftest import PROGRAM
from states import (
    SUFFIXES,
    assert_same,
    load_with_stock,
    noise,
    save_with_stock,
    tensors,
    training_state,
)
from torch.distributed.checkpoint._extension import ZStandard

pytestmark = pytest.mark.filterwarnings(
    "ignore:torch.distributed is disabled", "ignore:TypedStorage"
)


def option_flags(flag, options):
    return [part for key, value in options.items() for part in (flag, f"{key}={value}")]


@pytest.mark.parametrize(("before", "after"), list(itertools.product(SUFFIXES, repeat=2)))
def test_tensors_go_between_any_two_formats(cli, tmp_path, before, after):
    source = save_with_stock(tensors(), tmp_path / f"in{SUFFIXES[before]}")
    destination = tmp_path / f"out{SUFFIXES[after]}"
    cli("convert", source, destination, "--format", after)
    assert_same(load_with_stock(destination), tensors())


@pytest.mark.parametrize(("before", "after"), list(itertools.product(["pt", "dcp"], repeat=2)))
def test_nesting_and_plain_values_are_kept(cli, tmp_path, before, after):
    state = training_state()
    if "dcp" in (before, after):
        del state["pair"]  # DCP stores a tuple as one value, where torch.save names its tensors.
    source = save_with_stock(state, tmp_path / f"in{SUFFIXES[before]}")
    if "dcp" in (before, after):
        state = load_with_stock(save_with_stock(state, tmp_path / "as-dcp-nests-it"))
    destination = tmp_path / f"out{SUFFIXES[after]}"
    cli("convert", source, destination, "--format", after)
    assert_same(load_with_stock(destination), state)


def test_values_that_cannot_be_written_are_left_out_only_on_request(cli, tmp_path):
    weights = {"w": torch.ones(2)}
    source = save_with_stock(weights | {"step": 3, "args": random.Random()}, tmp_path / "a.pt")
    for name, cause, kept in [
        ("b.pt", "'args' holds a random.Random", weights | {"step": 3}),
        ("b.safetensors", "safetensors holds only tensors", weights),
    ]:
        assert cause in cli("convert", source, tmp_path / name, status=2).stderr
        assert not (tmp_path / name).exists()
        assert ": args" in cli("convert", source, tmp_path / name, "--drop-values").stderr
        assert_same(load_with_stock(tmp_path / name), kept)


def test_safetensors_metadata_is_kept_or_reported(cli, tmp_path):
    source = tmp_path / "a.safetensors"
    safetensors.torch.save_file({"w": torch.ones(2)}, source, {"licence": "mit"})
    cli("convert", source, tmp_path / "b.safetensors")
    with safetensors.safe_open(tmp_path / "b.safetensors", "pt") as file:
        assert file.metadata()["licence"] == "mit"
    assert "metadata (1): licence" in cli("convert", source, tmp_path / "b.pt").stderr


def test_a_sharded_hub_model_becomes_one_file_in_a_folder(cli, tmp_path):
    state, weight_map = tensors(), {}
    for shard in (0, 1):
        file = f"pytorch_model-0000{shard + 1}-of-00002.bin"
        part = dict(list(state.items())[shard::2])
        torch.save(part, tmp_path / file)
        weight_map |= dict.fromkeys(part, file)
    torch.save(argparse.Namespace(), tmp_path / "training_args.bin")
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    cli("convert", tmp_path, tmp_path / "llama-3.1", "--format", "safetensors")
    assert_same(load_with_stock(tmp_path / "llama-3.1" / "model.safetensors"), state)


def test_compressed_chunks_are_read_once(cli, serve, tmp_path):
    store = serve()
    state = {"small": noise(torch.int8, 3, 4).t(), "large": noise(torch.int32, 2000, 1200), "n": 1}
    writer = dcp.FileSystemWriter(store.bucket / "zstd", _extensions=[ZStandard()])
    dcp.save(state, storage_writer=writer, no_dist=True)
    flags = ["--memory-budget", "32MiB", *option_flags("--source-option", store.storage_options)]
    cli("convert", "s3://bucket/zstd", tmp_path / "out.pt", *flags)
    assert_same(load_with_stock(tmp_path / "out.pt"), state)
    assert store.meter()["bytes_sent"] < 1.05 * state["large"].nbytes


def test_the_destination_is_checked_first(cli, tmp_path):
    source = save_with_stock({"w": torch.ones(2)}, tmp_path / "a.pt")
    for arguments, status, message in [
        ([source], 1, "--overwrite"),
        ([tmp_path / "b"], 2, "pass --format"),
        ([tmp_path / "b", "--format", "dpc"], 2, "unknown format"),
        ([tmp_path / "b.pt", "--format", "safetensors"], 2, "named like a pt file"),
        ([tmp_path, "--format", "safetensors", "--overwrite"], 1, "another layout"),
        ([tmp_path / "b.pt", "--memory-budget", "1MiB"], 2, "at least 32 MiB"),
    ]:
        assert message in cli("convert", source, *arguments, status=status).stderr
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("format", SUFFIXES)
def test_a_checkpoint_can_replace_itself(cli, tmp_path, format):
    path = save_with_stock(tensors(), tmp_path / f"state{SUFFIXES[format]}")
    cli("convert", path, path, "--format", format, "--overwrite")
    assert_same(load_with_stock(path), tensors())


def test_from_one_store_to_another_and_back(cli, serve, minio, tmp_path):
    store = serve(faults="mixed=5%,seed=1")
    state = {"w": noise(torch.float32, 3000, 1500).t(), "step": 5}
    save_with_stock(state, store.bucket / "a.pt")
    ours, theirs = store.storage_options, minio
    for source, source_options, destination, destination_options, format in [
        ("gs://bucket/a.pt", ours, "s3://test/converted", theirs, "dcp"),
        ("s3://test/converted", theirs, "s3://bucket/b.pt", ours, "pt"),
    ]:
        flags = option_flags("--source-option", source_options)
        flags += option_flags("--dest-option", destination_options)
        cli("convert", source, destination, "--format", format, *flags)
    assert_same(load_with_stock(store.bucket / "b.pt"), state)


def sparse_safetensors(path, sizes):
    """Tensors of zeros that take no room on disk."""
    header, end = {}, 0
    for name, size in sizes.items():
        header[name] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + end)
    return path


def test_a_tensor_larger_than_the_budget_streams_through_it(serve, tmp_path):
    store = serve()

    def peak_bytes(size):
        source = sparse_safetensors(tmp_path / f"{size}.safetensors", {"w": size})
        command = [PROGRAM, "convert", source, f"s3://bucket/{size}.pt", "--memory-budget", "48MiB"]
        command += option_flags("--dest-option", store.storage_options)
        # A child's own ru_maxrss starts at that of the process that made it.
        done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
        return int(done.stderr.split()[-1]) << 10

    assert peak_bytes(256 << 20) - peak_bytes(1) <= 48 << 20


@pytest.mark.slow
def test_a_pt_file_past_four_gibibytes(cli, tmp_path):
    sizes = {"first": 3, "large": (4 << 30) + 1, "last": 5}
    source = sparse_safetensors(tmp_path / "a.safetensors", sizes)
    with source.open("r+b") as file:
        file.seek(-7, os.SEEK_END)
        file.write(bytes(range(1, 8)))
    path = tmp_path / "b.pt"
    try:
        cli("convert", source, path)
        assert zipfile.ZipFile(path).testzip() is None
        loaded = torch.load(path, mmap=True)
        assert loaded["large"][-3:].tolist() + loaded["last"].tolist() == list(range(8))
        assert "4.29 GB" in cli("inspect", path).stdout
    finally:
        path.unlink(missing_ok=True)


@pytest.mark.parametrize("format", SUFFIXES)
@pytest.mark.parametrize("remote", [False, True], ids=["local", "s3"])
@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_a_killed_save_leaves_the_old_checkpoint_or_the_new(serve, tmp_path, format, remote, kills):
    states = [{name: torch.full((1_200_000,), float(i)) for name in "ab"} for i in (0, 1)]
    sources = [save_with_stock(state, tmp_path / f"{i}.pt") for i, state in enumerate(states)]
    name = f"saved{SUFFIXES[format]}"
    path = tmp_path / name
    flags = [path]
    if remote:
        store = serve()
        path = store.bucket / name
        flags = [f"s3://bucket/{name}", *option_flags("--dest-option", store.storage_options)]

    def start(which):
        command = [PROGRAM, "convert", sources[which], *flags, "--format", format, "--overwrite"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert process.stderr.readline().startswith(b"Converting")
        return process

    with start(0) as process:
        began = time.monotonic()
        assert process.wait() == 0
    duration = time.monotonic() - began
    chance, current = random.Random(kills), 0
    for kill in range(kills):
        with start(1 - current) as process:
            time.sleep(1.2 * duration * (kill + chance.random()) / kills)
            process.kill()
        if remote:
            store.stop()  # It may still be serving the last request.
            store = serve(root=store.root)
            flags[1:] = option_flags("--dest-option", store.storage_options)
        loaded = load_with_stock(path)
        assert process.returncode != 0 or loaded["a"][0] != current
        current = int(loaded["a"][0])
        assert_same(loaded, states[current])

    with start(1 - current) as process:
        assert process.wait() == 0
    assert_same(load_with_stock(path), states[1 - current])
