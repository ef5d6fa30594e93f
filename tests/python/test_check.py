"""`headrace check` on sound stores, and on stores that each lack something."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from conftest import PROGRAM

import headrace as hr

WRITING = {"writing", "conditions", "multipart", "upload", "removal"}
KEYS = {"access_key_id": "AKIAHUSHHUSH", "secret_access_key": "hush-secret"}


def arguments(url, options, *flags):
    pairs = [f"--storage-option={name}={value}" for name, value in options.items()]
    return ["check", str(url), "--size", "1MiB", *pairs, *flags]


class Report:
    def __init__(self, done):
        self.output = done.stdout + done.stderr
        lines = re.findall(
            r"^(ok|warn|FAIL|skip) +(\w+) +(.+(?:\n +remedy: .+)?)", done.stdout, re.M
        )
        assert all((word in ("warn", "FAIL")) == ("remedy: " in text) for word, _, text in lines)
        self.texts = {name: text for _, name, text in lines}
        # Latency is what a busy machine makes of it.
        self.words = {name: word for word, name, _ in lines if (word, name) != ("warn", "latency")}

    def named(self, word):
        return {name for name, each in self.words.items() if each == word}

    @property
    def faults(self):
        return {name: word for name, word in self.words.items() if word in ("warn", "FAIL")}


@pytest.fixture
def check(cli):
    return lambda *args, status=0: Report(cli(*arguments(*args), status=status))


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


class Gate(BaseHTTPRequestHandler):
    """Passes requests on to a built-in store, unless the server's `rule` gives a refusal."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if refusal := self.server.rule(self):
            status, code, message = refusal
            body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
            headers = [("Content-Length", len(body))]
        else:
            store = HTTPConnection(self.server.store)
            store.request(self.command, self.path, body, self.headers)
            reply = store.getresponse()
            status, headers, body = reply.status, reply.getheaders(), reply.read()
            store.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


@pytest.fixture
def gate(serve):
    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as server:
        served = serve()
        server.store, server.bucket = urlsplit(served.endpoint).netloc, served.bucket
        server.options = KEYS | {"endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        (served.bucket / "mine").write_bytes(os.urandom(5000))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_folder_passes_with_a_device_and_is_left_as_it_was(check, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_PYTHON", sys.executable)
    (tmp_path / "mine").write_text("kept")
    report = check(tmp_path, {}, "--device", "cpu")
    assert (report.faults, report.named("skip")) == ({}, {"credentials", "checksums"})
    assert "the right values" in report.texts["device"]
    assert os.listdir(tmp_path) == ["mine"]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_the_built_in_store_passes_every_line(check, serve, scheme):
    store = serve(tls=True)
    report = check(f"{scheme}://bucket/new/prefix", store.storage_options)
    assert report.faults == {} and not report.named("skip"), report.output
    assert WRITING | {"ranges", "versions", "checksums", "download"} <= report.named("ok")
    assert files_in(store.root) == []


def test_minio_passes_and_wrong_keys_are_named(check, minio):
    report = check("s3://test/checked", minio)
    assert report.faults == {} and not report.named("skip"), report.output
    with pytest.raises(hr.NotFoundError):
        hr.list_files("s3://test/checked", storage_options=minio)
    report = check("s3://test/checked", minio | {"secret_access_key": "hush-wrong"}, status=1)
    assert report.faults == {"writing": "FAIL", "listing": "FAIL"}
    assert "SignatureDoesNotMatch" in report.texts["listing"] and "hush" not in report.output
    assert "remedy: sign in" in report.texts["writing"]


def test_the_gcs_emulator_lacks_only_what_it_does_not_implement(check, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("gcp-storage-emulator"), "start", f"--port={port}"]
    command += ["--host=127.0.0.1", "--default-bucket=bucket", "--no-store-on-disk", "--quiet"]
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "anonymous": "true", "timeout": "100s"}
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as emulator:
        try:
            report = check("gs://bucket", options)
        finally:
            emulator.kill()
    report.words.pop("retries")  # While the emulator starts.
    assert report.faults == {"versions": "warn", "conditions": "warn"}, report.output


@pytest.mark.parametrize(
    "faults, name, word",
    [
        ("error=10%,throttle=10%,reset=5%,cut=5%", "retries", "warn"),
        ("ignore-range=100%", "ranges", "warn"),
        ("flip-down=100%", "ranges", "FAIL"),
        ("flip-up=100%", "writing", "FAIL"),
        ("replace=100%", "versions", "FAIL"),
    ],
)
def test_each_fault_shows_on_its_line(check, serve, faults, name, word):
    store = serve(faults=faults)
    report = check("s3://bucket", store.storage_options, status=int(word == "FAIL"))
    assert report.faults[name] == word
    assert report.words["removal"] == "ok"
    assert files_in(store.bucket) == []


def test_read_only_sends_no_write(check, gate):
    methods = set()
    gate.rule = lambda request: methods.add(request.command)
    for url, *flags in [("s3://bucket", "--read-only"), ("s3://bucket/mine",)]:
        report = check(url, gate.options, *flags)
        assert report.faults == {} and report.named("skip") >= WRITING
        assert {"ranges", "versions", "download"} <= report.named("ok")
    assert methods == {"GET", "HEAD"}


def test_a_refusal_names_the_permission_but_not_whose_it_is(check, gate, monkeypatch):
    monkeypatch.setenv("HEADRACE_LOG", "info")
    refusals = [(503, "SlowDown")]

    def rule(request):
        if request.command in ("PUT", "DELETE"):
            who = "arn:aws:iam::123456789012:user/ann (ann@example.com, account 123456789012)"
            status, code = refusals.pop() if refusals else (403, "AccessDenied")
            return status, code, f"{who} \x1b[2J {request.headers['authorization']}"

    gate.rule = rule
    report = check("s3://bucket", gate.options, status=1)
    assert report.faults == {"writing": "FAIL"} and "s3:PutObject" in report.texts["writing"]
    assert report.words["download"] == "ok" and "SlowDown" in report.output
    assert not re.search("ann\\b|123456789012|AKIA|hush|Signature=[0-9a-f]|\x1b", report.output)


def test_without_the_permission_to_delete_only_one_object_is_written(check, gate):
    gate.rule = lambda request: request.command == "DELETE" and (403, "AccessDenied", "")
    report = check("s3://bucket", gate.options, status=1)
    [left] = set(files_in(gate.bucket)) - {"mine"}
    assert report.faults == {"removal": "FAIL"}
    assert f"remove s3://bucket/{Path(left).parent}/ by hand" in report.texts["removal"]


def test_without_the_permission_to_list_the_rest_is_still_tried(check, gate):
    gate.rule = lambda request: "list-type" in request.path and (403, "AccessDenied", "")
    report = check("s3://bucket", gate.options, status=1)
    assert report.faults == {"listing": "FAIL"} and report.named("ok") >= WRITING
    assert files_in(gate.bucket) == ["mine"]


def test_weaker_guarantees_are_warnings(check, gate):
    def rule(request):
        if request.command == "PUT" and "?" not in request.path:
            del request.headers["x-amz-checksum-crc32c"]
        return "if-none-match" in request.headers and (501, "NotImplemented", "")

    gate.rule = rule
    report = check("s3://bucket", gate.options)
    assert report.faults == {"conditions": "warn", "checksums": "warn"}


def test_ctrl_c_and_a_closed_pipe_leave_nothing(gate):
    for stop in (lambda: process.send_signal(signal.SIGINT), lambda: process.stdout.close()):
        stops = [stop]

        def rule(request, stops=stops):
            if "uploadId" in request.path and stops:
                stops.pop()()
                time.sleep(0.2)

        gate.rule = rule
        command = [PROGRAM, *arguments("s3://bucket", gate.options)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.wait() in (1, 130)
        assert files_in(gate.bucket) == ["mine"]


def test_a_mistake_ends_the_check_at_its_line(check, serve, tmp_path):
    options = serve().storage_options
    bare = {"endpoint_url": options["endpoint_url"].removeprefix("http://")}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"endpoint_url": f"http://127.0.0.1:{closed.getsockname()[1]}", "timeout": "200ms"}
        for url, more, cause in [
            ("s3://absent", {}, "NoSuchBucket"),
            ("s3://bucket", down, "connect"),
            ("s3://bucket", bare, "does not speak TLS"),
            (tmp_path / "absent", {}, "no such file or folder"),
        ]:
            report = check(url, options | more, status=1)
            assert list(report.words.items())[-1] == ("endpoint", "FAIL")
            assert cause in report.texts["endpoint"]
    assert not (tmp_path / "absent").exists()


def test_the_source_of_credentials_and_a_proxy_are_shown_without_secrets(
    check, serve, tmp_path, monkeypatch
):
    from cloud_mock import Cloud  # Needs botocore, which the GPU kit lacks.

    store = serve()
    (store.bucket / "mine").write_bytes(os.urandom(300))
    cloud = Cloud(store.endpoint)
    monkeypatch.setenv("HEADRACE_PYTHON", sys.executable)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{cloud.url}/container")
    monkeypatch.setenv("http_proxy", f"http://ann:hush-password@{cloud.address}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    try:
        report = check("s3://bucket", {"endpoint_url": cloud.url}, "--read-only")
        signed = check(f"{cloud.url}/bucket/mine?Signature=hush-signed", {"token": "hush-token"})
    finally:
        cloud.shutdown()
        cloud.server_close()
    assert "botocore (container-role), to be renewed within 60 min" in report.texts["credentials"]
    assert report.texts["endpoint"].endswith(f"through the proxy {cloud.url}")
    assert signed.words["ranges"] == "ok"
    assert "hush" not in report.output + signed.output


@pytest.mark.parametrize("device, cause", [("cuda:99", "CUDA devices"), ("cpu", "HEADRACE_PYTHON")])
def test_a_device_that_cannot_be_used_is_named(check, tmp_path, monkeypatch, device, cause):
    monkeypatch.setenv("HEADRACE_PYTHON", sys.executable if device != "cpu" else "/absent/python")
    report = check(tmp_path, {}, "--read-only", "--device", device, status=1)
    assert report.faults == {"device": "FAIL"} and cause in report.texts["device"]


@pytest.mark.gpu
def test_tensors_go_round_through_a_gpu(check, serve, monkeypatch):
    monkeypatch.setenv("HEADRACE_PYTHON", sys.executable)
    report = check("s3://bucket", serve().storage_options, "--device", "cuda", "--size", "64MiB")
    assert report.faults == {} and "the right values" in report.texts["device"]
