"""The Hub's quota is spent once for all ranks, and its checksums are checked."""

import collections
import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from loadable import FORMATS, assert_same, blank, weights, write

import headrace as hr
import headrace.torch as hrt


class Hub(BaseHTTPRequestHandler):
    """Redirects to a built-in store. The branch moves each time that it is asked for."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server
        if "/revision/" in self.path:
            hub.commits += 1
            answer = {"sha": f"c{hub.commits}"}
        else:
            answer = [
                {"type": "file", "path": name, "size": (hub.store.bucket / name).stat().st_size}
                for name in hub.files
            ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_HEAD(self):
        hub = self.server
        revision, _, name = self.path.removeprefix("/o/n/resolve/").partition("/")
        hub.commits += revision == "main"
        commit = f"c{hub.commits}" if revision == "main" else revision
        hub.resolves[commit, name] += 1
        file = hub.store.bucket / name
        self.send_response(302 if file.is_file() else 404)
        self.send_header("X-Repo-Commit", commit)
        if file.is_file():
            self.send_header("Location", f"{hub.store.endpoint}/bucket/{name}")
            self.send_header("X-Linked-Size", file.stat().st_size)
            self.send_header("X-Linked-Etag", f'"{hub.files[name]}"')
        self.end_headers()


@contextlib.contextmanager
def hub_of(store):
    """Yields a Hub with the files that are in `store` now, and the options that reach it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.store, hub.commits, hub.resolves = store, 0, collections.Counter()
        hub.files = {
            str(path.relative_to(store.bucket)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in store.bucket.rglob("*")
            if path.is_file()
        }
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        try:
            yield hub, {"endpoint_url": endpoint, "hedge": False, "anonymous": True}
        finally:
            hub.shutdown()


def check_loads(url, options):
    state = blank(weights())
    hrt.load_into(state, url, group=dist.group.WORLD, storage_options=options)
    assert_same(state, weights())
    state = blank(weights())
    dcp.load(state, storage_reader=hrt.Reader(url, group=dist.group.WORLD, storage_options=options))
    assert_same(state, weights())


@pytest.mark.parametrize("format", FORMATS)
def test_each_load_resolves_a_file_once_at_a_commit_of_its_own(on_all_ranks, serve, format):
    store = serve()
    name = write(weights(), store.bucket, format).name
    with hub_of(store) as (hub, options):
        on_all_ranks(check_loads, f"hf://o/n/{name}", options)
    assert hub.resolves == {(commit, file): 1 for commit in ("c1", "c2") for file in hub.files}


@pytest.mark.parametrize("size", [1000, 20 << 20])
def test_a_download_is_checked_against_the_hubs_sha256(serve, tmp_path, size):
    store, copy = serve(), tmp_path / "copy"
    (store.bucket / "blob").write_bytes(bytes(size))
    with hub_of(store) as (_, options):
        (store.bucket / "blob").write_bytes(bytes(size - 1) + b"x")
        with pytest.raises(hr.InvalidDataError, match=r"blob: .* do not have the SHA-256"):
            hr.download("hf://o/n/", copy, storage_options=options)
        assert not (copy / "blob").exists()
        (store.bucket / "blob").write_bytes(bytes(size))
        hr.download("hf://o/n/", copy, storage_options=options)
    assert (copy / "blob").read_bytes() == bytes(size)
