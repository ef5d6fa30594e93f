"""hrt.install, behind unchanged calls of DCP."""

import pathlib

import fsspec
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from states import assert_same, load_with_stock
from torch.distributed.checkpoint import load, save

import headrace as hr
import headrace.torch as hrt
from headrace.torch import _install

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

STATE = {"w": torch.arange(6.0), "step": 3}


@pytest.fixture(autouse=True)
def undone_afterwards(monkeypatch, tmp_path):
    monkeypatch.setattr(_install, "_settings", None)
    monkeypatch.chdir(tmp_path)


def is_ours(folder):
    return (folder / ".metadata").exists() and not (folder / "__0_0.distcp").exists()


@pytest.mark.parametrize("form", [str, pathlib.Path])
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_checkpoint_id_reaches_the_bucket_even_through_pathlib(serve, tmp_path, scheme, form):
    store = serve()
    hrt.install()
    hrt.install(storage_options=store.storage_options)
    where = form(f"{scheme}://bucket/run")
    save({"old": torch.ones(1)}, checkpoint_id=where)
    dcp.async_save(STATE, checkpoint_id=where).result()
    state = {"w": torch.zeros(6), "step": 0}
    load(state, checkpoint_id=where)
    assert_same(state, STATE)
    assert_same(load_with_stock(store.bucket / "run"), STATE)
    assert is_ours(store.bucket / "run")
    assert list(tmp_path.iterdir()) == []


def test_a_named_writer_and_other_stores_stay_with_torch(tmp_path):
    hrt.install()
    save(STATE, checkpoint_id="ours")
    save(STATE, storage_writer=dcp.FileSystemWriter("theirs"))
    assert (is_ours(tmp_path / "ours"), is_ours(tmp_path / "theirs")) == (True, False)
    save(STATE, checkpoint_id="memory://install")
    assert fsspec.filesystem("memory").exists("install/__0_0.distcp")


def test_stored_classes_are_rebuilt_only_if_trusted():
    hrt.install()
    save({"value": Custom()}, checkpoint_id="run")
    state = {"value": None}
    with pytest.raises(dcp.CheckpointException, match="trusted=True"):
        load(state, checkpoint_id="run")
    hrt.install(trusted=True)
    load(state, checkpoint_id="run")
    assert isinstance(state["value"], Custom)


class Custom:
    pass


def test_a_torch_without_the_hook_is_named(monkeypatch):
    monkeypatch.delattr(dcp.state_dict_saver, "_storage_setup")
    with pytest.raises(hr.UsageError, match="does not know torch"):
        _install._hook_into_torch.__wrapped__()


@pytest.mark.torch_from("2.9")
def test_a_save_in_another_process_is_ours_and_fsspec_sees_it(serve, monkeypatch):
    from torch.distributed.checkpoint import _async_process_executor

    store = serve()
    for name, value in (store.environment | {"MASTER_ADDR": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    files = fsspec.filesystem("s3", endpoint_url=store.endpoint)
    hrt.install()
    save(STATE, checkpoint_id="s3://bucket/run/1")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        kind = dcp.state_dict_saver.AsyncCheckpointerType.PROCESS
        url = "s3://bucket/run/2"
        pending = dcp.async_save(STATE, checkpoint_id=url, async_checkpointer_type=kind)
        assert files.ls("bucket/run") == ["bucket/run/1"]
        pending.result()
        assert files.ls("bucket/run") == ["bucket/run/1", "bucket/run/2"]
    finally:
        _async_process_executor._CHECKPOINT_PROCESS = None
        dist.destroy_process_group()
        type(files).clear_instance_cache()
    assert is_ours(store.bucket / "run/2")
    assert_same(load_with_stock(store.bucket / "run/2"), STATE)
