"""`hf://` reads the files that huggingface_hub has downloaded, and works offline from them."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch

import headrace as hr
import headrace.torch as hrt

OLD, NEW = "a" * 40, "b" * 40


def files_at(commit):
    weights = safetensors.torch.save({"w": torch.full((1 << 18,), float(commit == NEW))})
    return {"model.safetensors": weights, "text/vocab.txt": b"words", "absent.txt": b"remote"}


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub = self.server
        hub.requests += 1
        commit = OLD if OLD in self.path else hub.main
        name = self.path.split("/", 5)[-1]
        if "/revision/" in self.path:
            body = json.dumps({"sha": commit}).encode()
        elif "/tree/" in self.path:
            sizes = {name: len(content) for name, content in files_at(commit).items()}
            tree = [{"type": "file", "path": name, "size": size} for name, size in sizes.items()]
            body = json.dumps(tree).encode()
        elif (body := files_at(commit).get(name)) is None:
            return self.send_error(404)
        elif self.command == "GET":
            hub.sent.append(name)
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Two of its three files are in the cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.main, hub.requests, hub.sent = OLD, 0, []
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        endpoint, cache = f"http://127.0.0.1:{hub.server_port}", tmp_path / "hub"
        for name in ("model.safetensors", "text/vocab.txt"):
            huggingface_hub.hf_hub_download(
                "o/n", name, endpoint=endpoint, cache_dir=cache, token=False
            )
        hub.requests, hub.sent = 0, []
        monkeypatch.setenv("HF_ENDPOINT", endpoint)
        monkeypatch.setenv("HF_HUB_CACHE", str(cache))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        yield hub
        hub.shutdown()


# For a file, the request for its header is what finds the commit.
@pytest.mark.parametrize(("url", "reads"), [("hf://o/n", 0), ("hf://o/n/model.safetensors", 1)])
def test_cached_weights_are_read_only_while_the_branch_has_them(hub, url, reads):
    assert hrt.load(url)["w"].unique().tolist() == [0]
    assert len(hub.sent) == reads
    hub.main = NEW
    assert hrt.load(url)["w"].unique().tolist() == [1]


def test_a_copy_fetches_only_what_the_cache_lacks(hub, tmp_path):
    folder = Path(hr.download("hf://o/n", tmp_path / "copy"))
    assert {name: (folder / name).read_bytes() for name in files_at(OLD)} == files_at(OLD)
    assert hub.sent == ["absent.txt"]


def test_offline_the_cache_is_all_there_is(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for url in ("hf://o/n", f"hf://o/n@{OLD}"):
        assert hrt.load(url)["w"].unique().tolist() == [0]
        assert [file.name for file in hr.list_files(url)] == ["model.safetensors", "text/vocab.txt"]
    assert hr.list_files("hf://o/n/text") == [("vocab.txt", 5)]
    for url in ("hf://o/other", "hf://o/n@v2", "hf://o/n/other.safetensors"):
        with pytest.raises(hr.Error, match="HF_HUB_OFFLINE"):
            hrt.load(url)
    assert hub.requests == 0
