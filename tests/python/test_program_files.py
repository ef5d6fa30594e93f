"""What the program writes and removes: prepare, the cache and its output."""

import json
import os
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
from conftest import PROGRAM
from safetensors.numpy import save_file

import headrace as hr


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def put_weights(path, name="w", size=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: np.ones(size, "u1")}, path)
    return path


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def with_files_of_at_most(size):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return {"preexec_fn": limit}


def test_the_cache_removes_only_what_headrace_made(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    mine = ["fixtures/model-mine/a", "work/0123456789abcdef/a", "work/notes"]
    for name in mine:
        put(tmp_path / "cache" / name)
    cli("bench", "weights", "model:tiny", "--repeats", 1, "--out", tmp_path / "result")
    (fixture,) = (tmp_path / "cache/fixtures").glob("model-tiny*")
    subprocess.run(["cp", "-r", fixture, fixture.with_name("model-copy")], check=True)
    copied = [f"fixtures/model-copy/{name}" for name in files_in(fixture)]
    assert "model-copy, model-mine" in cli("cache", "--remove", "*").stderr
    assert files_in(tmp_path / "cache") == sorted(mine + copied)


def test_the_work_folder_of_a_killed_run_is_removed(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    command = [PROGRAM, "bench", "ingest", "images:100000", "--store", "local", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as run:
        while not list(tmp_path.glob("work/*/fixture")):
            assert run.poll() is None
            time.sleep(0.01)
        cli("cache", "--remove", "*")
        alive = list(tmp_path.glob("work/*/fixture"))
        run.kill()
    assert alive
    cli("cache", "--remove", "*")
    assert list((tmp_path / "work").iterdir()) == []


def test_prepare_copies_or_names_every_file_of_a_model(cli, tmp_path):
    source = put_weights(tmp_path / "a/model.safetensors").parent
    kept = ["modeling.py", "LICENSE", "1_Pooling/config.json", "2_Dense/model.safetensors", "x/y/z"]
    left = ["pytorch_model.bin", "original/consolidated.pth", "original/params.json", ".git/HEAD"]
    for name in kept + left:
        put(source / name)
    said = cli("prepare", source, tmp_path / "b").stderr
    assert files_in(tmp_path / "b") == sorted([*kept, "model.safetensors"])
    assert ".git/, original/, pytorch_model.bin" in said


def test_a_failed_prepare_of_weights_leaves_nothing_that_opens(cli, tmp_path):
    put_weights(tmp_path / "a/small.safetensors", "small")
    put_weights(tmp_path / "a/large.safetensors", "large", 100_000)
    command = "prepare", tmp_path / "a", tmp_path / "b", "--overwrite"
    mine = put(tmp_path / "b/notes")
    cli(*command, status=1, **with_files_of_at_most(1000))
    assert files_in(tmp_path / "b") == ["notes"]

    cli(*command)
    cli(*command, status=1, **with_files_of_at_most(1000))
    with pytest.raises(hr.InvalidDataError, match="has not finished"):
        hr.open(tmp_path / "b")
    cli(*command)
    assert sorted(hr.open(tmp_path / "b").tensors) == ["large", "small"]
    assert mine.read_text() == "mine"


def test_prepare_does_not_hide_its_copy_behind_other_weights(cli, tmp_path):
    put_weights(tmp_path / "a/weights.safetensors")
    put_weights(tmp_path / "b/model.safetensors", "old")
    refused = cli("prepare", tmp_path / "a", tmp_path / "b", "--overwrite", status=2)
    assert "other weights (model.safetensors)" in refused.stderr


@pytest.mark.parametrize("format", ["jpeg", "tar"])
def test_a_failed_prepare_of_images_leaves_nothing(cli, tmp_path, format):
    command = "prepare", "images:12", tmp_path, "--format", format
    cli(*command, status=1, **with_files_of_at_most(100_000))
    assert list(tmp_path.iterdir()) == []


def test_prepare_neither_mixes_datasets_nor_drops_files_silently(cli, tmp_path):
    images = tmp_path / "images"
    cli("prepare", "images:4", images)
    put(images / "class000/caption.txt")
    cli("prepare", "images:5", images, "--overwrite")
    before = files_in(images)
    for source, *flags in (["images:3"], ["images:5", "--format", "tar"], [images, "--count", 9]):
        cli("prepare", source, images, "--overwrite", *flags, status=2)
    assert files_in(images) == before
    assert "caption.txt" in cli("prepare", images, tmp_path / "tar", "--format", "tar").stderr


def test_output_that_cannot_be_written_is_a_failure(cli, tmp_path):
    weights, result = put_weights(tmp_path / "w.safetensors"), tmp_path / "result"
    cli("bench", "weights", weights, "--repeats", 1, "--out", result)
    commands = [
        ["--version"],
        ["--help"],
        ["cache"],
        ["inspect", weights],
        ["plan", weights, "--json"],
        ["report", result],
        ["compare", result, result],
        ["convert", weights, tmp_path / "w.pt", "--overwrite"],
        ["prepare", weights, tmp_path / "copy", "--overwrite"],
        ["serve", tmp_path, "--port", "0"],
        ["bench", "weights", weights, "--dry-run"],
    ]
    for command in commands:
        for redirection in (">/dev/full", ">&-"):
            shell = ["sh", "-c", f'exec "$0" "$@" {redirection}']
            assert "write" in cli(*command, under=shell, status=1, timeout=60).stderr


def test_an_output_file_may_be_a_pipe_or_a_link(cli, tmp_path):
    weights = put_weights(tmp_path / "w.safetensors")
    command = "prepare", weights, tmp_path, "--ranks", 1, "--sharding-out"
    (tmp_path / "link").symlink_to(put(tmp_path / "spec.json"))
    cli(*command, tmp_path / "link")
    assert json.loads((tmp_path / "spec.json").read_text())

    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        cli(*command, tmp_path / "pipe")
        assert pipe.read() == (tmp_path / "spec.json").read_text()
    cli(*command, tmp_path / "new.json", status=1, **with_files_of_at_most(10))
    assert not (tmp_path / "new.json").exists()


@pytest.mark.parametrize(
    ("command", "name", "start"),
    [
        ("report", "result.json", b"{"),
        ("inspect", "model.safetensors.index.json", b"{"),
        ("inspect", "shards.json", b'{"weight_map"'),
        ("inspect", "model.safetensors", (1 << 31).to_bytes(8, "little") + b"{"),
    ],
)
def test_a_file_past_its_limit_is_refused_unread(cli, tmp_path, command, name, start):
    with open(tmp_path / name, "wb") as file:
        file.write(start)
        file.truncate(3 << 30)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (900 << 20, 900 << 20))

    said = cli(command, tmp_path / name, status=2, preexec_fn=cap).stderr
    assert name in said
    assert "limit" in said
