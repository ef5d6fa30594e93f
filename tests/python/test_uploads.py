"""Saves to stores, as boto3, stock torch and safetensors find them afterwards."""

import base64
import io
import struct
import zipfile

import boto3
import google_crc32c
import pytest
import safetensors.torch
import torch
from cloud_mock import Cloud
from states import assert_same, noise

import headrace.torch as hrt


def staged_state():
    """Several parts, whose bounds fall inside rows and elements."""
    return {
        "odd": noise(torch.uint8, 3),
        "columns": noise(torch.int16, 3001, 2400)[:, 7:2000],
        "plain": noise(torch.float32, 1000, 700),
        "turned": noise(torch.float32, 30, 50, 701).permute(1, 0, 2),
    }


def assert_holds(name, content, state):
    if name.endswith(".pt"):
        assert zipfile.ZipFile(io.BytesIO(content)).testzip() is None
        assert_same(torch.load(io.BytesIO(content)), state)
    else:
        assert_same(safetensors.torch.load(content), state)


@pytest.mark.parametrize("name", ["staged.pt", "staged.safetensors"])
def test_minio_keeps_the_checksum_and_class_of_a_staged_save(minio, name):
    state = staged_state()
    options = minio | {"storage_class": "reduced-redundancy"}
    hrt.save(state, f"s3://test/{name}", storage_options=options, memory_budget=1 << 20)
    s3 = boto3.client(
        "s3",
        endpoint_url=minio["endpoint_url"],
        aws_access_key_id=minio["access_key_id"],
        aws_secret_access_key=minio["secret_access_key"],
    )
    content = s3.get_object(Bucket="test", Key=name)["Body"].read()
    assert_holds(name, content, state)
    head = s3.head_object(Bucket="test", Key=name, ChecksumMode="ENABLED")
    assert base64.b64decode(head["ChecksumCRC32C"]) == struct.pack(
        ">I", google_crc32c.value(content)
    )
    assert head["StorageClass"] == "REDUCED_REDUNDANCY"


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_staged_save_pulls_damaged_and_cut_parts_again(serve, scheme, overwrite):
    store, state = serve(faults="flip-up=25%,reset=10%,seed=1"), staged_state()
    options = {"storage_options": store.storage_options, "memory_budget": 1 << 20}
    hrt.save(state, f"{scheme}://bucket/w.pt", overwrite=overwrite, **options)
    assert_holds("w.pt", (store.bucket / "w.pt").read_bytes(), state)


def test_a_save_goes_through_a_proxy_that_tunnels(serve, monkeypatch):
    store, state = serve(tls=True), staged_state()
    proxy = Cloud(store.endpoint)
    monkeypatch.setenv("https_proxy", proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    try:
        hrt.save(state, "s3://bucket/w.safetensors", storage_options=store.storage_options)
    finally:
        proxy.shutdown()
        proxy.server_close()
    assert proxy.proxied
    assert_holds("w.safetensors", (store.bucket / "w.safetensors").read_bytes(), state)
