"""`headrace ls` and `cp`, `hr.list_files` and `hr.download`."""

import functools
import http.server
import os
import pty
import random
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest
from conftest import PROGRAM

import headrace as hr

MIB = 1 << 20
FILES = {
    "config.json": b"{}",
    "empty": b"",
    "model.bin": random.Random(0).randbytes(17 * MIB + 5),
    "onnx/model.json": b"[]",
    "onnx/ü +%20?.txt": b"text",
}


def write(folder, files=FILES):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def flags(name, options):
    return [f"--{name}-option={key}={value}" for key, value in options.items()]


@pytest.fixture
def store(serve, monkeypatch):
    store = serve()
    write(store.bucket / "model")
    write(store.bucket / "model-2", {"other": b"1"})
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    return store


@pytest.mark.parametrize(
    ("include", "exclude", "names"),
    [
        (None, None, list(FILES)),
        ("*.json", None, ["config.json", "onnx/model.json"]),
        (None, ["onnx/", "*.bin"], ["config.json", "empty"]),
        (["config.json", "absent", "onnx/model.json"], "onnx/*", ["config.json"]),
    ],
)
def test_patterns_choose_the_files(store, tmp_path, include, exclude, names):
    for url in ("s3://bucket/model", "gs://bucket/model/", store.bucket / "model"):
        assert hr.list_files(url, include, exclude) == [(n, len(FILES[n])) for n in names]
    assert hr.download("s3://bucket/model", tmp_path, include, exclude) == str(tmp_path)
    assert read(tmp_path) == {name: FILES[name] for name in names}


def test_ls_prints_sizes_and_names(cli, store):
    done = cli("ls", "s3://bucket/model", "--bytes", "--include", "*.json", "--exclude", "onnx/")
    assert done.stdout.split() == ["2", "config.json"]
    assert cli("ls", "s3://bucket/model/model.bin").stdout.split() == ["17.8", "MB", "model.bin"]


def test_to_find_nothing_is_an_error(cli, store):
    assert "no such file" in cli("ls", "s3://bucket/mod", status=2).stderr
    with pytest.raises(hr.NotFoundError, match=r"no file that matches \*.pt"):
        hr.download("s3://bucket/model", include="*.pt")
    with pytest.raises(hr.UsageError, match="include is empty"):
        hr.download("s3://bucket/model", include=[])
    assert "lies in the folder" in cli("cp", "s3://bucket/", "s3://bucket/copy", status=2).stderr


def test_a_folder_crosses_every_kind_of_store(cli, store, minio, tmp_path):
    cli("cp", "gs://bucket/model", "s3://test/copied", *flags("dest", minio))
    again = cli("cp", "gs://bucket/model", "s3://test/copied", *flags("dest", minio))
    assert "copied 0 files" in again.stderr
    client = boto3.client(
        "s3",
        endpoint_url=minio["endpoint_url"],
        aws_access_key_id=minio["access_key_id"],
        aws_secret_access_key=minio["secret_access_key"],
    )
    keys = [o["Key"] for o in client.list_objects_v2(Bucket="test", Prefix="copied/")["Contents"]]
    stored = {key[7:]: client.get_object(Bucket="test", Key=key)["Body"].read() for key in keys}
    assert stored == FILES
    cli("cp", "s3://test/copied", tmp_path / "local", *flags("source", minio))
    cli("cp", tmp_path / "local", "gs://bucket/back")
    assert read(store.bucket / "back") == FILES


def test_one_file_goes_into_a_folder_or_takes_a_new_name(cli, store, tmp_path):
    for destination in (tmp_path, f"{tmp_path}/new/", tmp_path / "renamed"):
        cli("cp", "s3://bucket/model/config.json", destination)
    assert read(tmp_path) == dict.fromkeys(["config.json", "new/config.json", "renamed"], b"{}")


def test_only_what_differs_is_fetched_again_whatever_its_size(store, tmp_path):
    hr.download("s3://bucket/model", tmp_path)
    sent = store.meter()["bytes_sent"]
    (store.bucket / "model/config.json").write_bytes(b"[]")
    (tmp_path / "onnx/model.json").write_bytes(b"..")
    hr.download("s3://bucket/model", tmp_path)
    assert read(tmp_path) == FILES | {"config.json": b"[]"}
    assert store.meter()["bytes_sent"] - sent < MIB


def test_the_cache_follows_the_source_and_serves_many_callers_once(store):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(hr.download, ["s3://bucket/model"] * 4))
    assert store.meter()["bytes_sent"] < 18 * MIB
    assert read(folder) == FILES
    Path(folder, "mine").write_bytes(b"kept")
    (store.bucket / "model/model.bin").unlink()
    (store.bucket / "model/empty").write_bytes(b"changed")
    assert hr.download("s3://bucket/model/", include="config.json") == folder
    assert set(FILES) ^ set(read(folder)) == {"model.bin", "empty", "mine"}
    assert hr.download(store.bucket / "model") == str(store.bucket / "model")


@pytest.mark.parametrize("source_changes", [False, True])
def test_a_killed_copy_is_refused_until_it_has_resumed(cli, store, tmp_path, source_changes):
    kept = 9 * MIB + 3
    kill_at_size = ["prlimit", "--core=0", f"--fsize={kept}"]
    cli("cp", "s3://bucket/model", tmp_path, under=kill_at_size, status=-signal.SIGXFSZ)
    assert "has not finished" in cli("cp", tmp_path, "s3://bucket/on", status=2).stderr
    content = FILES["model.bin"][:: -1 if source_changes else 1]
    if source_changes:
        (store.bucket / "model/model.bin").write_bytes(content)
    sent = store.meter()["bytes_sent"]
    cli("cp", "s3://bucket/model", tmp_path)
    assert source_changes or store.meter()["bytes_sent"] - sent < 9 * MIB
    assert read(tmp_path) == FILES | {"model.bin": content}


def test_a_web_server_without_ranges_or_listings_is_read_once(tmp_path):
    gets = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            gets.append(self.path)

    root = write(tmp_path / "web" / "model")
    os.truncate(root / "model.bin", 420 * MIB)  # More than is read ahead.
    handler = functools.partial(Handler, directory=root.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/model"
        try:
            hr.download(url, tmp_path / "here", include=["model.bin", "absent"])
            with pytest.raises(hr.UsageError, match="cannot list"):
                hr.list_files(f"{url}/")
        finally:
            server.shutdown()
    subprocess.run(["cmp", root / "model.bin", tmp_path / "here/model.bin"], check=True)
    (tmp_path / "here/model.bin").unlink()
    assert gets.count("/model/model.bin") == 2  # The first asks for its size.


def on_terminal(*command, **environment):
    """What the command writes to standard error, which is a terminal."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"} | environment
    subprocess.run(command, stderr=theirs, env=environment, check=True)
    os.write(theirs, b".")
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    return shown


def test_progress_shows_on_the_terminal_of_the_first_rank(cli, serve, tmp_path):
    store = serve("s3-dilated")
    write(store.bucket, {"file": bytes(8 * MIB), "larger": bytes(9 * MIB)})
    copy = ["cp", "s3://bucket/", *flags("source", store.storage_options)]
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(on_terminal, PROGRAM, *copy, tmp_path / "a", RANK="0")
        second = pool.submit(on_terminal, PROGRAM, *copy, tmp_path / "b", RANK="1")
        log = pool.submit(cli, *copy, tmp_path / "c")
        asked = pool.submit(cli, *copy, tmp_path / "d", "--progress=on")
    assert "of 17.8 MB" in first.result()
    assert "%" not in second.result() + log.result().stderr
    assert "100%  17.8 MB of 17.8 MB" in asked.result().stderr
