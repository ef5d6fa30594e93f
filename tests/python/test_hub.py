"""Ranks that load from the Hub together spend its quota once."""

import collections
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from loadable import FORMATS, assert_same, blank, weights, write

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
        self.end_headers()


def check_loads(url, options):
    state = blank(weights())
    hrt.load_into(state, url, group=dist.group.WORLD, storage_options=options)
    assert_same(state, weights())
    state = blank(weights())
    dcp.load(state, storage_reader=hrt.Reader(url, group=dist.group.WORLD, storage_options=options))
    assert_same(state, weights())


@pytest.mark.parametrize("format", FORMATS)
def test_each_load_resolves_a_file_once_at_a_commit_of_its_own(on_all_ranks, serve, format):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.store, hub.commits, hub.resolves = serve(), 0, collections.Counter()
        name = write(weights(), hub.store.bucket, format).name
        files = (path for path in hub.store.bucket.rglob("*") if path.is_file())
        hub.files = [str(path.relative_to(hub.store.bucket)) for path in files]
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        options = {"endpoint_url": f"http://127.0.0.1:{hub.server_port}", "hedge": False}
        on_all_ranks(check_loads, f"hf://o/n/{name}", options | {"anonymous": True})
        hub.shutdown()
    assert hub.resolves == {(commit, file): 1 for commit in ("c1", "c2") for file in hub.files}
