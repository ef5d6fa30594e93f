"""The loader's cache on local disk."""

import http.server
import os
import shutil
import stat
import subprocess
import sys
import threading
import time

import pytest
from images import WRITERS, delivered, numbered, numbers_in, tiny_loader, write, write_folders

import headrace as hr

COUNT = 40
SIZE = 40_000


def sized(number):
    return numbered(number).ljust(SIZE, b"\0")


def entries(cache):
    return sorted(path for path in cache.glob("*/*") if len(path.name) == 40)


def disk_use(cache):
    return sum(max(path.stat().st_blocks * 512, path.stat().st_size) for path in entries(cache))


def first_number(loader):
    return numbers_in(next(iter(loader)).images)[0]


@pytest.fixture
def store(serve):
    return serve()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def loader_of(store, cache):
    def make(source="s3://bucket", **options):
        return tiny_loader(source, cache=cache, storage_options=store.storage_options, **options)

    return make


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("options", [{}, {"shuffle_window": 1}])
def test_later_epochs_ranks_and_jobs_ask_the_store_nothing(store, loader_of, kind, options):
    WRITERS[kind](store.bucket, COUNT)
    ranks = [loader_of(rank=rank, world_size=2, **options) for rank in range(2)]
    for loader in ranks:
        delivered(loader)
    later_job = loader_of(**options)
    before = store.meter()["requests"]
    assert sorted(delivered(ranks[0]) + delivered(ranks[1])) == list(range(COUNT))
    assert sorted(delivered(later_job)) == list(range(COUNT))
    assert store.meter()["requests"] == before
    assert later_job.stats()["cache_hits"] > later_job.stats()["cache_misses"] == 0


@pytest.mark.parametrize("kind", [*WRITERS, "list"])
def test_a_new_version_of_the_same_size_is_fetched(store, loader_of, cache, kind):
    source = ["s3://bucket/ant/00000.png"] if kind == "list" else "s3://bucket"
    for number in (1, 2):
        WRITERS.get(kind, write_folders)(store.bucket, 3, content=lambda _, n=number: sized(n))
        loader = loader_of(source, shuffle=False)
        assert {n for batch in loader for n in numbers_in(batch.images)} == {number}
    assert len(entries(cache)) == loader.stats()["cache_misses"]


def test_without_a_listing_each_job_asks_once_for_the_version(store, loader_of):
    paths = write_folders(store.bucket, COUNT, content=sized)
    urls = [f"s3://bucket/{path.relative_to(store.bucket)}" for path in paths]
    delivered(loader_of(urls))
    loader = loader_of(urls)
    assert sorted(delivered(loader)) == sorted(delivered(loader)) == list(range(COUNT))
    assert loader.stats()["bytes_read"] < SIZE
    assert loader.stats()["requests"] - loader.stats()["hedges"] == COUNT
    paths[0].unlink()
    with pytest.raises(hr.NotFoundError):
        list(loader_of(urls))


def test_buckets_of_one_name_on_two_servers_are_kept_apart(serve, cache):
    loaders = []
    for number in range(2):
        store = serve()
        write(store.bucket / "a.png", sized(number))
        options = {"cache": cache, "storage_options": store.storage_options}
        loaders.append(tiny_loader(["s3://bucket/a.png"], **options))
    assert [first_number(loader) for loader in loaders * 2] == [0, 1, 0, 1]


def test_queries_tell_images_apart_but_signatures_do_not_and_neither_is_kept(cache):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = sized(int(self.path.split("id=")[1][0]))
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", '"same"')
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            root = f"http://user:secret@127.0.0.1:{server.server_port}/a.png"
            for signed in range(2):
                urls = [f"{root}?id={i}&X-Amz-Signature=secret{signed}" for i in range(3)]
                loader = tiny_loader(urls, cache=cache, shuffle=False)
                assert delivered(loader) == delivered(loader) == [0, 1, 2]
        finally:
            server.shutdown()
    assert loader.stats()["cache_misses"] == 0
    for path in cache.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
        assert path.is_dir() or b"secret" not in path.read_bytes() + bytes(path.relative_to(cache))


def test_a_full_cache_keeps_what_it_has(store, loader_of, cache):
    write_folders(store.bucket, COUNT, content=sized)
    limit = COUNT * SIZE // 2
    loader = loader_of(cache_size=limit)
    delivered(loader)
    kept = entries(cache)
    assert len(kept) == COUNT // 2 - 1 and disk_use(cache) <= limit
    for again in (loader, loader_of(cache_size=f"{limit // 1000}kB")):
        assert sorted(delivered(again)) == list(range(COUNT))
        assert (again.stats()["cache_hits"], entries(cache)) == (len(kept), kept)


def test_only_its_own_files_are_removed_for_a_lower_limit_or_long_disuse(store, loader_of, cache):
    write_folders(store.bucket, COUNT, content=sized)
    delivered(loader_of())
    folder = entries(cache)[0].parent
    others = [write(path, b"mine") for path in (cache / "a", folder / "b", folder / ("0" * 40))]
    loader_of(cache_size=10 * SIZE)
    assert len(entries(cache)) == 9 + 1
    for path in [*entries(cache)[:5], *others]:
        os.utime(path, (0, 0))
    (folder / "ledger").unlink()
    loader_of(cache_size=10 * SIZE)
    assert len(entries(cache)) == 5 + 1
    assert [path.read_bytes() for path in others] == [b"mine"] * 3


def test_damaged_entries_are_fetched_again(store, loader_of, cache):
    write_folders(store.bucket, 8, content=sized)
    loader = loader_of(cache_size=8 * (SIZE + 1100))
    delivered(loader)
    paths = entries(cache)
    content = paths[0].read_bytes()
    damage = [content[:-1] + b"x", content[:100], b"", bytes(len(content)), content]
    for path, spoilt in zip(paths, damage, strict=False):
        write(path, spoilt)
    loader = loader_of()
    assert sorted(delivered(loader)) == sorted(delivered(loader)) == list(range(8))
    assert loader.stats()["cache_misses"] == 5
    shutil.rmtree(cache)
    assert sorted(delivered(loader)) == list(range(8))


FILL = """
import resource, sys
import headrace as hr
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
options = {"cache": sys.argv[1], "cache_size": sys.argv[2]}
loader = hr.ImageLoader("s3://bucket", 4, hr.TrainTransform(8), **options)
print(sum(map(len, loader)))
"""


def start_filling(store, cache, cache_size, file_limit=-1):
    command = [sys.executable, "-c", FILL, cache, str(cache_size), str(file_limit)]
    return subprocess.Popen(command, env=os.environ | store.environment, stdout=subprocess.PIPE)


def test_jobs_that_race_and_are_killed_leave_it_bounded_and_right(store, loader_of, cache):
    write_folders(store.bucket, 200, content=lambda i: numbered(i, padding=200_000))
    limit = 100 * 201_000
    jobs = [start_filling(store, cache, limit) for _ in range(3)]
    for job, count in zip(jobs, (3, 30), strict=False):
        while len(entries(cache)) < count and job.poll() is None:
            time.sleep(0.001)
        job.kill()
    assert [job.communicate(timeout=120)[0] for job in jobs][2] == b"200\n"
    assert sorted(delivered(loader_of(cache_size=limit))) == list(range(200))
    assert len(entries(cache)) >= 97 and disk_use(cache) <= limit


@pytest.mark.parametrize("file_limit", [0, SIZE // 2])
def test_a_disk_that_takes_no_more_only_makes_it_miss(store, loader_of, cache, file_limit):
    write_folders(store.bucket, 8, content=sized)
    assert start_filling(store, cache, 9 * SIZE, file_limit).communicate(timeout=120)[0] == b"8\n"
    assert not entries(cache)
    delivered(loader_of(cache_size=9 * SIZE))
    assert len(entries(cache)) == 8


def test_bad_settings_are_named(tmp_path, cache):
    write_folders(tmp_path / "images", 1)
    for options, message in [
        ({"cache_size": 9}, "no cache"),
        ({"cache": True}, "local folder"),
        ({"cache": "s3://bucket/cache"}, "is a URL"),
        ({"cache": write(tmp_path / "file", b"")}, "cannot make a cache there"),
        ({"cache": cache, "cache_size": -1}, "cache_size: '-1' is not a size"),
    ]:
        with pytest.raises(hr.UsageError, match=message):
            tiny_loader(tmp_path / "images", **options)
    cache.mkdir()
    (cache / f"headrace-cache-{os.geteuid()}").symlink_to(tmp_path)
    with pytest.raises(hr.PermissionDeniedError, match="this user owns"):
        tiny_loader(tmp_path / "images", cache=cache)
