"""The log of retries: in Python's `logging`, and on standard error under HEADRACE_LOG."""

import logging
import os
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from images import delivered, numbered, tiny_loader
from safetensors.numpy import save

import headrace as hr

MODEL = save({"w": np.zeros(3, np.float32)})


class Flaky(BaseHTTPRequestHandler):
    """Answers 500 for as long as `server.is_down()`."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        down = self.server.is_down()
        self.server.failures += down
        body = b"" if down else numbered(0) if ".png" in self.path else MODEL
        self.send_response(500 if down else 200)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", "v1")
        self.send_header("X-Request-Id", f"R{self.server.failures}")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def flaky():
    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.failures = 0
        server.is_down = lambda: server.failures < 3
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.model = f"{server.url}/model.safetensors?sig=hush-hush"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_each_retry_has_a_line(flaky, caplog):
    with caplog.at_level(logging.DEBUG, "headrace"):
        hr.open(flaky.model, storage_options={"hedge": False})
    retries = [record.message for record in caplog.records if record.levelno == logging.INFO]
    assert len(retries) == 3
    for attempt, line in enumerate(retries, 1):
        assert line.startswith(f"{flaky.url}/model.safetensors: retrying in ")
        assert f"attempt {attempt}, request id R{attempt}: {flaky.url} answered 500" in line
    assert f"GET {flaky.url}/model.safetensors: status 200" in caplog.text
    assert "hush" not in caplog.text


@pytest.mark.parametrize("images", [False, True])
def test_one_warning_comes_while_the_retries_go_on(flaky, caplog, images):
    recovery = time.monotonic() + 3
    flaky.is_down = lambda: not caplog.records or time.monotonic() < recovery
    if images:
        assert delivered(tiny_loader([f"{flaky.url}/0.png"])) == [0]
    else:
        hr.open(flaky.model)
    (warning,) = caplog.records
    assert (warning.name, warning.levelno) == ("headrace", logging.WARNING)
    assert "retrying for up to" in warning.message


@pytest.mark.parametrize("program", [False, True])
@pytest.mark.parametrize(("level", "lines"), [("", 0), ("Info", 3)])
def test_the_variable_prints_the_log(flaky, cli, monkeypatch, program, level, lines):
    monkeypatch.setenv("HEADRACE_LOG", level)
    if program:
        done = cli("inspect", flaky.model, "--storage-option", "hedge=false")
    else:
        script = "import headrace, sys; headrace.open(sys.argv[1], storage_options={'hedge': 0})"
        command = [sys.executable, "-c", script, flaky.model]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(re.findall("^headrace: info: .* retrying in ", done.stderr, re.M)) == lines
    assert done.stderr.count(os.linesep) == lines


def test_the_error_after_the_timeout_says_how_long_and_which_request(flaky):
    flaky.is_down = lambda: True
    pattern = r"no progress for 500 ms.* answered 500.*\[\d+ attempts in .*s, request id R\d+\]$"
    with pytest.raises(hr.UnavailableError, match=pattern):
        hr.open(flaky.model, storage_options={"timeout": 0.5})
