"""Four ranks agree on what they load, or all fail."""

import datetime
import os
import shutil
import signal
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from loadable import FORMATS, assert_same, blank, noise, size_of, weights, write

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def by_load_into(state, url, **arguments):
    return hrt.load_into(state, url, **{"group": dist.group.WORLD} | arguments)


def by_reader(state, url, planner=None, **arguments):
    reader = hrt.Reader(url, **arguments)
    try:
        dcp.load(
            state, storage_reader=reader, planner=planner, process_group=arguments.get("group")
        )
    except dcp.CheckpointException as error:
        raise next(iter(error.failures.values()))[0] from None
    return reader.stats


def by_reader_with_group(state, url, **arguments):
    return by_reader(state, url, **{"group": dist.group.WORLD} | arguments)


LOADS = [by_load_into, by_reader, by_reader_with_group]


def check_copies(name, folder):
    """Each pair of ranks is a host."""
    second_host = dist.get_rank() >= 2

    def load_from(load, copy, **arguments):
        state = blank(weights())
        stats = load(state, folder / (copy if second_host else "first") / name, **arguments)
        return state, stats

    for load in LOADS:
        for copy in ("first", "same"):
            state, stats = load_from(load, copy, ranks_per_host=2)
            assert_same(state, weights())
            read = torch.tensor([0, 0])
            read[int(second_host)] = stats.bytes_read
            dist.all_reduce(read)
            assert read.min() >= size_of(weights()), "a host read its files for the other"
        with pytest.raises(hr.Error, match="and rank 2 see different files"):
            load_from(load, "stale", ranks_per_host=2)
        with pytest.raises(hr.ChangedError, match="rank 0 and rank 2 see different files"):
            load_from(load, "same")
    state, _ = load_from(by_reader, "stale", share=False)
    assert torch.equal(state["layers.0.bias"], weights()["layers.0.bias"]) != second_host


@pytest.mark.parametrize("format", FORMATS)
def test_hosts_read_their_own_copies_and_notice_a_stale_one(on_all_ranks, tmp_path, format):
    for folder in ("first", "stale"):
        (tmp_path / folder).mkdir()
    name = write(weights(), tmp_path / "first", format).name
    write(weights() | {"layers.0.bias": noise(6, seed=9)}, tmp_path / "stale", format)
    shutil.copytree(tmp_path / "first", tmp_path / "same")
    on_all_ranks(check_copies, name, tmp_path)


def check_replaced_object(path, storage_options):
    url = f"s3://bucket/{path.name}"
    old = hr.open(url, storage_options=storage_options)
    dist.barrier()
    if dist.get_rank() == 0:
        hrt.save({"w": noise(5, seed=1)}, url, overwrite=True, storage_options=storage_options)
    dist.barrier()
    with pytest.raises(hr.ChangedError, match="rank 0 and rank 3 see different files"):
        source = old if dist.get_rank() == 3 else url
        by_load_into({"w": noise(5)}, source, ranks_per_host=1, storage_options=storage_options)


def test_an_object_that_is_replaced_between_two_opens_fails_all(on_all_ranks, serve):
    server = serve()
    path = server.bucket / "model.safetensors"
    hrt.save({"w": noise(5)}, path)
    on_all_ranks(check_replaced_object, path, server.storage_options)


def check_names(path):
    rank = dist.get_rank()
    own = {f"rng{rank}": torch.zeros(2), f"place{rank}": 0}
    state = {"w": torch.zeros(3)} | own
    with torch.inference_mode():
        assert by_load_into(state, path).unexpected_keys == []
    assert_same(state, {"w": noise(3), f"rng{rank}": noise(2, seed=rank), f"place{rank}": rank + 5})

    state = {"w": torch.zeros(3)} | ({} if rank == 3 else own)
    with pytest.raises(hr.UsageError, match="holds 'rng3', 'place3', which"):
        by_load_into(state, path, strict=rank == 1)
    assert not state["w"].any()
    assert by_load_into(state, path, strict=False).unexpected_keys == ["rng3", "place3"]

    # A job that has grown: the last ranks find nothing of their own.
    stats = by_load_into({f"place{rank * 2}": 0}, path, strict=False)
    assert stats.missing_keys == ([] if rank < 2 else [f"place{rank * 2}"])
    with pytest.raises(hr.NotFoundError, match=r"none of the names to load, such as 'module\.w'"):
        by_load_into({"module.w": torch.zeros(3)} if rank else {}, path, strict=False)


def test_each_stored_name_needs_one_rank_that_takes_it(on_all_ranks, tmp_path):
    state = {"w": noise(3)}
    for rank in range(4):
        state |= {f"rng{rank}": noise(2, seed=rank), f"place{rank}": rank + 5}
    on_all_ranks(check_names, write(state, tmp_path, "pt"))


def check_failure_is_named(path):
    odd_one = dist.get_rank() == 3

    class Full(torch.Tensor):
        def copy_(self, *arguments, **keywords):
            raise MemoryError("the device is full")

    for tensor, arguments, cause in [
        (torch.zeros(4), {}, "has shape"),
        (torch.zeros(3), {"read_size": "big"}, "read_size is 'big'"),
        (torch.zeros(3), {"ranks_per_host": 0}, "ranks_per_host is 0"),
        (torch.zeros(3).as_subclass(Full), {}, "the device is full"),
    ]:
        message = cause if odd_one else f"rank 3 could not load: .*{cause}"
        with pytest.raises((hr.Error, MemoryError), match=message):
            state = {"w": tensor if odd_one else torch.zeros(3)}
            by_load_into(state, path, **{"ranks_per_host": 1} | (arguments if odd_one else {}))
    with pytest.raises(hr.UsageError, match="rank 0 and rank 3 were given different ranks_per"):
        by_load_into({"w": torch.zeros(3)}, path, ranks_per_host=1 + odd_one)


def test_the_failure_of_a_rank_on_another_host_is_named_on_all(on_all_ranks, tmp_path):
    on_all_ranks(check_failure_is_named, write({"w": noise(3)}, tmp_path, "pt"))


def check_late_and_frozen(path):
    odd_one = dist.get_rank() == 1
    timeout = 4
    dist.barrier()
    group = dist.new_group(timeout=datetime.timedelta(seconds=timeout))

    class Late(dcp.DefaultLoadPlanner):
        def finish_plan(self, plan):
            time.sleep(odd_one)
            return plan

    state = blank(weights())
    by_reader(state, path, Late(), group=group)
    assert_same(state, weights())

    class Freezing(torch.Tensor):
        def copy_(self, *arguments, **keywords):
            os.kill(os.getpid(), signal.SIGSTOP)

    processes = [None] * 4
    dist.all_gather_object(processes, os.getpid())
    if odd_one:
        state["layers.0.weight"] = state["layers.0.weight"].as_subclass(Freezing)
    start = time.monotonic()
    try:
        with pytest.raises(hr.UnavailableError, match="rank 1"):
            by_load_into(state, path, group=group, memory_budget=1 << 20)
        assert timeout / 2 < time.monotonic() - start < 45
    finally:
        if dist.get_rank() == 0:
            time.sleep(1)
            os.kill(processes[1], signal.SIGKILL)


check_late_and_frozen.deaths = 1


def test_a_late_rank_is_awaited_and_a_frozen_one_fails_the_others(on_all_ranks, tmp_path):
    on_all_ranks(check_late_and_frozen, write(weights(), tmp_path, "safetensors"))
