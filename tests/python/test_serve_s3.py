"""The built-in store's S3 protocol, as other people's clients see it."""

import io
import random
import signal

import boto3
import pytest
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError, FlexibleChecksumError

MIB = 1 << 20
DATA = random.Random(1).randbytes(17 * MIB + 3)
AWKWARD_KEYS = ["a b", "a+b", "a%2Fb", "a&<b>", "a/b/c", "a/d", "a-b", "a0", "é/ü?#=.jpg"]


def connect(server):
    return boto3.client(
        "s3",
        endpoint_url=server.endpoint,
        verify=server.ca_bundle,
        aws_access_key_id="any",
        aws_secret_access_key="any",
        region_name="us-east-1",
        config=Config(retries={"total_max_attempts": 1}),
    )


def error_code(call, **arguments):
    with pytest.raises(ClientError) as caught:
        call(**{"Bucket": "bucket"} | arguments)
    return caught.value.response["Error"]["Code"]


@pytest.mark.parametrize("tls", [False, True])
def test_boto3_transfers_whole_and_in_parts(serve, tls):
    server = serve(tls=tls)
    s3 = connect(server)
    s3.put_object(Bucket="bucket", Key="deep/whole", Body=DATA)
    parts = TransferConfig(multipart_chunksize=5 * MIB)
    s3.upload_fileobj(io.BytesIO(DATA), "bucket", "deep/parts", Config=parts)
    for key in ("deep/whole", "deep/parts"):
        assert (server.bucket / key).read_bytes() == DATA
        received = io.BytesIO()
        s3.download_fileobj("bucket", key, received)
        assert received.getvalue() == DATA
    meter = server.meter()
    assert meter["bytes_sent"] == meter["bytes_received"] == 2 * len(DATA)
    assert meter["write_requests"] == 1 + 6
    assert [path.name for path in server.bucket.iterdir()] == ["deep"]


def test_boto3_reads_ranges_of_one_version(serve):
    s3 = connect(serve())
    etag = s3.put_object(Bucket="bucket", Key="k", Body=b"0123456789")["ETag"]
    for span, expected in {"2-4": b"234", "7-": b"789", "-2": b"89", "8-99": b"89"}.items():
        reply = s3.get_object(Bucket="bucket", Key="k", Range=f"bytes={span}", IfMatch=etag)
        assert reply["Body"].read() == expected
    assert error_code(s3.get_object, Key="k", Range="bytes=10-") == "InvalidRange"
    assert error_code(s3.get_object, Key="k", IfNoneMatch=etag) == "304"
    assert error_code(s3.put_object, Key="k", IfNoneMatch="*") == "PreconditionFailed"
    s3.put_object(Bucket="bucket", Key="k", Body=b"9876543210")
    assert error_code(s3.get_object, Key="k", IfMatch=etag) == "PreconditionFailed"
    assert error_code(s3.get_object, Key="missing") == "NoSuchKey"
    assert error_code(s3.get_object, Bucket="missing", Key="k") == "NoSuchBucket"
    assert error_code(s3.put_object_acl, Key="k", ACL="private") == "NotImplemented"


@pytest.mark.parametrize("operation", ["list_objects_v2", "list_objects"])
def test_boto3_lists_copies_and_deletes_awkward_keys(serve, operation):
    server = serve()
    s3 = connect(server)
    s3.put_object(Bucket="bucket", Key="first", Body=b"content")
    for key in AWKWARD_KEYS:
        s3.copy_object(Bucket="bucket", Key=key, CopySource="bucket/first")
    s3.delete_object(Bucket="bucket", Key="first")

    def names(**query):
        pages = s3.get_paginator(operation).paginate(Bucket="bucket", MaxKeys=2, **query)
        found = pages.build_full_result()
        keys = [entry["Key"] for entry in found.get("Contents", [])]
        return keys, [entry["Prefix"] for entry in found.get("CommonPrefixes", [])]

    assert names() == (sorted(AWKWARD_KEYS), [])
    assert names(Delimiter="/") == (sorted(k for k in AWKWARD_KEYS if "/" not in k), ["a/", "é/"])
    assert names(Prefix="a/", Delimiter="/") == (["a/d"], ["a/b/"])
    s3.delete_objects(Bucket="bucket", Delete={"Objects": [{"Key": k} for k in AWKWARD_KEYS]})
    s3.delete_bucket(Bucket="bucket")
    s3.create_bucket(Bucket="other")
    assert [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]] == ["other"]


def test_boto3_sees_unfinished_uploads_until_they_end(serve):
    server = serve()
    s3 = connect(server)

    def start():
        upload = {"Key": "k"}
        upload["UploadId"] = s3.create_multipart_upload(Bucket="bucket", Key="k")["UploadId"]
        etag = s3.upload_part(Bucket="bucket", PartNumber=1, Body=b"x", **upload)["ETag"]
        return upload, {"Parts": [{"PartNumber": 1, "ETag": etag}]}

    upload, parts = start()
    assert len(s3.list_multipart_uploads(Bucket="bucket")["Uploads"]) == 1
    assert s3.list_parts(Bucket="bucket", **upload)["Parts"][0]["Size"] == 1
    assert s3.list_objects_v2(Bucket="bucket")["KeyCount"] == 0
    s3.abort_multipart_upload(Bucket="bucket", **upload)
    assert "Uploads" not in s3.list_multipart_uploads(Bucket="bucket")
    code = error_code(s3.complete_multipart_upload, MultipartUpload=parts, **upload)
    assert code == "NoSuchUpload"

    start()
    server.process.send_signal(signal.SIGINT)
    assert "received 2 B" in server.process.communicate(timeout=10)[1]
    assert not list(server.bucket.iterdir())


def test_s3fs_writes_renames_and_removes(serve):
    import s3fs

    server = serve()
    fs = s3fs.S3FileSystem(key="any", secret="any", endpoint_url=server.endpoint)
    fs.makedirs("bucket/run", exist_ok=True)
    with fs.open("bucket/run/data.tmp", "wb", block_size=5 * MIB) as file:
        file.write(DATA)
    fs.mv("bucket/run/data.tmp", "bucket/run/data")
    assert fs.find("bucket") == ["bucket/run/data"]
    assert fs.cat_file("bucket/run/data", start=5, end=MIB) == DATA[5:MIB]
    fs.rm("bucket/run", recursive=True)
    assert not list(server.bucket.iterdir())


@pytest.mark.parametrize("tls", [False, True])
def test_pyarrow_makes_folders_and_streams(serve, tls):
    from pyarrow.fs import FileSelector, FileType, S3FileSystem

    server = serve(tls=tls)
    fs = S3FileSystem(
        access_key="any",
        secret_key="any",
        region="us-east-1",
        endpoint_override=server.endpoint,
        tls_ca_file_path=server.ca_bundle,
    )
    fs.create_dir("bucket/run/empty")
    for name, content in {"large": DATA, "small": b"abc", "nothing": b""}.items():
        with fs.open_output_stream(f"bucket/run/{name}") as stream:
            stream.write(content)
        assert (server.bucket / "run" / name).read_bytes() == content
    with fs.open_input_file("bucket/run/large") as file:
        assert file.read_at(MIB, 11) == DATA[11 : 11 + MIB]
    found = fs.get_file_info(FileSelector("bucket/run", recursive=True))
    folders = {info.base_name: info.type == FileType.Directory for info in found}
    assert folders == {"empty": True, "large": False, "small": False, "nothing": False}
    fs.delete_dir("bucket/run")
    assert not list(server.bucket.iterdir())


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("algorithm", ["CRC32", "SHA256"])
def test_the_checksums_of_boto3_are_checked_in_headers_and_trailers(serve, tls, algorithm):
    server = serve(tls=tls, faults="flip-up=100%")
    upload = {"Key": "k", "Body": DATA[:MIB], "ChecksumAlgorithm": algorithm}
    assert error_code(connect(server).put_object, **upload) == "BadDigest"
    assert not list(server.bucket.iterdir())


def test_boto3_finds_metadata_and_a_flipped_bit_after_a_restart(serve):
    server = serve()
    connect(server).put_object(Bucket="bucket", Key="k", Body=DATA[:MIB], Metadata={"step": "9"})
    server.stop()
    s3 = connect(serve(root=server.root, faults="flip-down=100%"))
    reply = s3.get_object(Bucket="bucket", Key="k")
    assert reply["Metadata"] == {"step": "9"}
    with pytest.raises(FlexibleChecksumError):
        reply["Body"].read()
