"""Headrace as a guest in a process: its descriptors, its threads, its environment and its exit."""

import contextlib
import selectors
import socket
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from images import WRITERS, encode, numbered, photo, write
from safetensors.numpy import load_file, save_file

PRELUDE = """
import itertools, os, resource, sys, threading, time
import numpy
import headrace as hr

TINY = hr.EvalTransform(8, resize=8)
"""
SOURCES = ("folders", "tar")


def run(script, *args):
    """Runs a script, which must succeed without a word on standard error."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=240)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


@pytest.fixture
def store(serve, monkeypatch):
    """A distant store, which the environment names."""
    server = serve("s3")
    for kind in SOURCES:
        WRITERS[kind](server.bucket / kind, 300)
    save_file({"w": np.zeros(3, np.float32)}, server.bucket / "model.safetensors")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def many_hosts():
    """The ports of 300 web servers, which keep every connection open."""
    image = numbered(0)
    reply = b'HTTP/1.1 200 OK\r\nETag: "a"\r\nContent-Length: %d\r\n\r\n%s' % (len(image), image)
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(300)]
    stop = threading.Event()

    def answer(selector):
        while not stop.is_set():
            for key, _ in selector.select(0.05):
                if key.data == "listener":
                    selector.register(key.fileobj.accept()[0], selectors.EVENT_READ)
                    continue
                with contextlib.suppress(ConnectionError):
                    if key.fileobj.recv(65536):
                        key.fileobj.sendall(reply)
                        continue
                selector.unregister(key.fileobj).fileobj.close()

    with selectors.DefaultSelector() as selector:
        for listener in listeners:
            selector.register(listener, selectors.EVENT_READ, "listener")
        thread = threading.Thread(target=answer, args=[selector])
        thread.start()
        yield [listener.getsockname()[1] for listener in listeners]
        stop.set()
        thread.join()
        for key in selector.get_map().values():
            key.fileobj.close()


def test_loaders_and_hosts_leave_half_of_the_descriptors_and_idle_ones_close(store, many_hosts):
    script = """
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    sockets = lambda: sum("socket:" in os.path.realpath(entry)
                          for entry in os.scandir("/proc/self/fd"))
    before = sockets()
    held = [os.dup(0) for _ in range(128 - len(os.listdir("/proc/self/fd")))]
    urls = [f"http://127.0.0.1:{port}/a.png" for port in sys.argv[1:]]
    sources = [urls, "s3://bucket/folders", "gs://bucket/folders", "s3://bucket/tar"] * 3
    loaders = [hr.ImageLoader(source, 50, TINY, threads=1) for source in sources]
    most = rows = 0
    for batches in zip(*loaders):
        most = max(most, len(os.listdir("/proc/self/fd")) - 128)
        rows += sum(len(batch.indices) for batch in batches)
    assert rows == 12 * 300 and 32 < most <= 128, (rows, most)
    assert all(loader.stats()["retries"] == 0 for loader in loaders)
    idle_since = time.monotonic()
    while sockets() > before:
        assert time.monotonic() < idle_since + 18
        time.sleep(0.2)
    """
    run(script, *many_hosts)


# As gcsfuse and other mounted buckets are.
PLAIN_FILE_SYSTEM = """
#include <errno.h>
int renameat2(void) { errno = EINVAL; return -1; }
int link(void) { errno = EPERM; return -1; }
"""


def test_a_new_file_needs_neither_links_nor_an_exclusive_rename(cli, tmp_path, monkeypatch):
    (tmp_path / "plain.c").write_text(PLAIN_FILE_SYSTEM)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "plain.so", "plain.c"], cwd=tmp_path, check=True
    )
    source, copy = tmp_path / "a.safetensors", tmp_path / "new" / "b.safetensors"
    save_file({"w": np.arange(3)}, source)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "plain.so"))
    cli("convert", source, copy)
    assert list(copy.parent.iterdir()) == [copy] and load_file(copy)["w"].tolist() == [0, 1, 2]


# setenv frees the table that getenv walks, so any call while Python runs may crash, though few do.
GETENV_SPY = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int spying;
char* getenv(const char* name) {
  if (spying && gettid() != getpid()) fprintf(stderr, "a thread read %s\n", name);
  const size_t size = strlen(name);
  for (char** entry = environ; *entry; ++entry)
    if (!strncmp(*entry, name, size) && (*entry)[size] == '=') return *entry + size + 1;
  return NULL;
}
char* secure_getenv(const char* name) { return getenv(name); }
"""


def test_no_thread_reads_the_environment_while_the_caller_runs(store, serve, tmp_path, monkeypatch):
    (tmp_path / "spy.c").write_text(GETENV_SPY)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "spy.so", "spy.c"], cwd=tmp_path, check=True)
    secure = serve("s3", tls=True, root=store.root)
    formats = ["JPEG", "PNG", "WEBP", "GIF"]
    for format in formats:
        write(store.bucket / format, encode(photo(32, 32), format, progressive=True))
    write(store.bucket / "baseline", encode(photo(32, 32)))
    more = {"LD_PRELOAD": str(tmp_path / "spy.so"), "REQUESTS_CA_BUNDLE": secure.ca_bundle}
    for name, value in (secure.environment | more).items():
        monkeypatch.setenv(name, value)
    script = """
    import ctypes
    urls = [f"{scheme}://bucket/{name}" for scheme in ("s3", "gs") for name in sys.argv[1:]] * 8
    batches = iter(hr.ImageLoader(urls, 4, TINY, threads=3, max_in_flight=4))
    next(batches)
    ctypes.c_int.in_dll(ctypes.CDLL(None), "spying").value = 1
    hr.open("s3://bucket/model.safetensors", storage_options={"timeout": 59})
    os.environ["AWS_ENDPOINT_URL"] = os.environ["STORAGE_EMULATOR_HOST"] = "ftp://changed"
    assert sum(len(batch.indices) for batch in batches) == len(urls) - 4
    """
    run(script, "baseline", *formats)


@pytest.mark.parametrize(
    "work",
    [
        *(f"list(hr.ImageLoader('s3://bucket/{kind}', 50, TINY, threads=2))" for kind in SOURCES),
        "list(hr.ImageLoader(sys.argv[1] + '/folders', 50, TINY, threads=2))",
        "hr.open('s3://bucket/model.safetensors')",
    ],
)
def test_a_thread_that_cannot_start_is_an_error_or_is_done_without(store, work):
    # Each stack takes 4 GiB of the address space, which has room for `threads` of them.
    script = f"""
    import ctypes
    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(4 << 30))
    libc.pthread_setattr_default_np(attributes)
    for threads in itertools.count():
        if (child := os.fork()) == 0:
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (4 * threads + 3 << 30), -1))
            try:
                {work}
            except hr.UnavailableError as error:
                assert "cannot start a thread" in str(error), error
                os._exit(3)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != 3:
            break
    assert status == 0 and threads > 0, (status, threads)
    """
    run(script, store.bucket)


@pytest.mark.parametrize(
    "work",
    [
        "for _ in loader: pass",
        "hr.open('s3://bucket/model.safetensors')",
        "hr.list_images('s3://bucket/folders')",
        "next(iter(hr.ImageLoader('s3://bucket/tar', 4, TINY)))",
        "hr.decode([open(sys.argv[1], 'rb').read()] * 64, TINY)",
    ],
)
def test_the_interpreter_exits_while_a_thread_is_inside(store, work):
    script = f"""
    loader = hr.ImageLoader("s3://bucket/folders", 4, TINY, max_in_flight=2)
    started = threading.Event()
    def work():
        while True:
            started.set()
            {work}
    class SlowToGo:
        def __del__(self, sleep=time.sleep):
            sleep(0.3)
    sys.slow_to_go = SlowToGo()
    threading.Thread(target=work, daemon=True).start()
    started.wait()
    time.sleep(0.1)
    """
    run(script, next(store.bucket.glob("folders/*/*.png")))
