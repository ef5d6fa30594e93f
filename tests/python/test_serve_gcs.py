"""The built-in store's GCS protocol, as other people's clients see it."""

import random

import pytest

MIB = 1 << 20
DATA = random.Random(2).randbytes(11 * MIB + 5)
AWKWARD_KEYS = ["a b", "a+b", "a%2Fb", 'a"\\b', "a/b/c", "a/d", "a0", "é/ü?#=.jpg"]


@pytest.fixture
def google_bucket(monkeypatch):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    def connect(server):
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.endpoint)
        if server.ca_bundle:
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_bundle)
        return storage.Client("project", AnonymousCredentials()).bucket("bucket")

    return connect


@pytest.mark.parametrize("tls", [False, True])
def test_google_uploads_in_every_way(serve, google_bucket, tls, tmp_path):
    from google.cloud.storage import transfer_manager

    server = serve(tls=tls)
    bucket = google_bucket(server)
    for content in (b"", b"\r\n", b"--\r\n--", DATA[:MIB], DATA):
        bucket.blob("whole").upload_from_string(content)
        assert (server.bucket / "whole").read_bytes() == content
    with bucket.blob("chunks").open("wb", chunk_size=4 * MIB) as stream:
        stream.write(DATA)
    (tmp_path / "data").write_bytes(DATA)
    transfer_manager.upload_chunks_concurrently(
        str(tmp_path / "data"), bucket.blob("parts"), chunk_size=5 * MIB, worker_type="thread"
    )
    for key in ("chunks", "parts"):
        assert bucket.blob(key).download_as_bytes() == DATA
    assert sorted(path.name for path in server.bucket.iterdir()) == ["chunks", "parts", "whole"]


def test_google_pins_generations(serve, google_bucket):
    from google.api_core.exceptions import NotFound, PreconditionFailed

    bucket = google_bucket(serve())
    bucket.blob("k").upload_from_string(b"0123456789", if_generation_match=0)
    first = bucket.get_blob("k")
    assert (first.size, first.download_as_bytes(start=2, end=4)) == (10, b"234")
    for content in (b"small", DATA):
        with pytest.raises(PreconditionFailed):
            bucket.blob("k").upload_from_string(content, if_generation_match=0)
    bucket.blob("k").upload_from_string(b"9876543210", if_generation_match=first.generation)
    with pytest.raises(NotFound):
        first.download_as_bytes()
    with pytest.raises(PreconditionFailed):
        bucket.blob("k").download_as_bytes(if_generation_match=first.generation)
    assert bucket.get_blob("missing") is None


def test_google_lists_copies_composes_and_deletes(serve, google_bucket):
    server = serve()
    bucket = google_bucket(server)
    first = bucket.blob("first")
    first.upload_from_string(b"ab")
    bucket.blob(AWKWARD_KEYS[0]).compose([first, first])
    assert (server.bucket / AWKWARD_KEYS[0]).read_bytes() == b"abab"
    bucket.blob(AWKWARD_KEYS[1]).rewrite(first)
    for key in AWKWARD_KEYS[2:]:
        bucket.copy_blob(first, bucket, key)
    first.delete()

    assert [blob.name for blob in bucket.list_blobs(page_size=3)] == sorted(AWKWARD_KEYS)
    between = bucket.list_blobs(start_offset="a+b", end_offset="a/d")
    assert [blob.name for blob in between] == ["a+b", "a/b/c"]
    folder = bucket.list_blobs(prefix="a/", delimiter="/", page_size=1)
    assert ([blob.name for blob in folder], folder.prefixes) == (["a/d"], {"a/b/"})
    bucket.delete(force=True)
    bucket.client.create_bucket("other")
    assert [other.name for other in bucket.client.list_buckets()] == ["other"]


def test_google_overcomes_faults(serve, google_bucket):
    from google.cloud.storage.retry import DEFAULT_RETRY

    server = serve(faults="mixed=40%:10ms,seed=3")
    retry = DEFAULT_RETRY.with_delay(initial=0.001, maximum=0.01)
    bucket = google_bucket(server)
    bucket.blob("k", chunk_size=MIB).upload_from_string(DATA, retry=retry)
    assert bucket.blob("k", chunk_size=MIB).download_as_bytes(retry=retry) == DATA
    assert server.meter()["requests"] > 1 + 2 * 12


def test_gcsfs_writes_renames_and_removes(serve):
    import gcsfs

    server = serve()
    fs = gcsfs.GCSFileSystem(token="anon", endpoint_url=server.endpoint, project="project")
    with fs.open("bucket/run/data.tmp", "wb", block_size=4 * MIB) as file:
        file.write(DATA)
    fs.mv("bucket/run/data.tmp", "bucket/run/data")
    fs.pipe_file("bucket/run/small", b"ends in a return\r")
    fs.touch("bucket/run/deep/nothing")
    with fs.open("bucket/run/dropped", "wb", block_size=4 * MIB, autocommit=False) as file:
        file.write(DATA)
    file.discard()

    fs.invalidate_cache()
    assert fs.find("bucket") == [f"bucket/run/{name}" for name in ("data", "deep/nothing", "small")]
    assert fs.isdir("bucket/run/deep")
    assert not fs.exists("bucket/run/other")
    assert fs.cat_file("bucket/run/small") == b"ends in a return\r"
    with fs.open("bucket/run/data") as file:
        file.seek(MIB)
        assert file.read() == DATA[MIB:]
    fs.rm("bucket/run", recursive=True)
    assert not list(server.bucket.iterdir())
