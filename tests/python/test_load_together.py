"""Four ranks that load together: DTensors, shared reads and failures."""

import os
import signal

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from loadable import assert_same, blank, distribute, noise, size_of, weights, write
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def spread(state, mesh, placements):
    """Tensors without dimensions stay whole."""
    return {
        name: distribute(tensor, mesh, placements) if tensor.ndim and tensor.numel() else tensor
        for name, tensor in state.items()
    }


def local(state):
    return {name: t.to_local() if isinstance(t, DTensor) else t for name, t in state.items()}


def total(count):
    counts = torch.tensor(count)
    dist.all_reduce(counts)
    return int(counts)


def check_placements(path):
    line, square = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    for mesh, placements in [
        (line, [Shard(0)]),
        (line, [Shard(-1)]),
        (line, [_StridedShard(0, split_factor=3)]),
        (square, [Replicate(), Shard(0)]),
        (square, [Shard(0), Shard(-1)]),
        (square, [Shard(0), Shard(0)]),
        (square, [_StridedShard(0, split_factor=2), Shard(0)]),
        (DeviceMesh("cpu", [1, 2, 3]), [Shard(0)]),
    ]:
        if torch.__version__ < "2.8" and isinstance(placements[0], _StridedShard):
            continue  # It shards only sizes that divide.
        expected = local(spread(weights(), mesh, placements))
        for group in (None, dist.group.WORLD):
            state = spread(blank(weights()), mesh, placements)
            hrt.load_into(state, path, group=group)
            assert_same(local(state), expected)

    partial = DTensor.from_local(torch.zeros(6), line, [Partial()])
    with pytest.raises(hr.UsageError, match=r"'layers.0.bias' is placed as"):
        hrt.load_into({"layers.0.bias": partial}, path, strict=False)

    spec = ChunkShardingSpec(1, [f"rank:{rank}/cpu" for rank in range(4)])
    sharded = sharded_tensor.zeros(spec, 640, 1024)
    hrt.load_into({"layers.0.weight": sharded}, path, strict=False)
    columns = weights()["layers.0.weight"].chunk(4, 1)[dist.get_rank()]
    assert_same(sharded.local_tensor(), columns)


def test_each_rank_gets_its_part_of_any_placement(on_all_ranks, tmp_path):
    on_all_ranks(check_placements, write(weights(), tmp_path, "safetensors"))


def check_reads_once(url, storage_options, by_column, dtype):
    mesh, size = init_device_mesh("cpu", (4,)), size_of(weights())
    placement = Shard(-1) if by_column else Replicate()
    options = {"storage_options": storage_options, "memory_budget": 4 << 20}

    def load_into(state, **arguments):
        return hrt.load_into(state, url, **arguments, **options)

    def dcp_load(state, **arguments):
        reader = hrt.Reader(url, **arguments, **options)
        dcp.load(state, storage_reader=reader)
        return reader.stats

    world, opening = dist.group.WORLD, load_into({}, strict=False)
    for load, arguments, copies in [
        (load_into, {"group": world}, 1),
        (load_into, {"group": world, "ranks_per_host": 1}, 1),
        (load_into, {"group": world, "ranks_per_host": 3}, 1),
        (dcp_load, {}, 1),
        (dcp_load, {"ranks_per_host": 2}, 2),
        (dcp_load, {"ranks_per_host": 2, "group": world}, 1),
        (dcp_load, {"share": False}, 4),
    ]:
        state = spread(blank(weights(), dtype=dtype), mesh, [placement])
        stats = load(state, **arguments)
        expected = {name: tensor.to(dtype) for name, tensor in weights().items()}
        assert_same(local(state), local(spread(expected, mesh, [placement])))
        read = total(stats.bytes_read - opening.bytes_read)
        assert read == pytest.approx(copies * size, rel=0.05), arguments
        assert (total(stats.bytes_exchanged) > 0) == (copies < 4)


@pytest.mark.parametrize(
    ("format", "by_column", "dtype"), [("safetensors", True, None), ("dcp", False, torch.float64)]
)
def test_each_byte_leaves_the_store_once(on_all_ranks, serve, format, by_column, dtype):
    server = serve()
    url = f"s3://bucket/{write(weights(), server.bucket, format).name}"
    on_all_ranks(check_reads_once, url, server.storage_options, by_column, dtype)


def check_resharding(path):
    mesh = init_device_mesh("cpu", (4,))
    dcp.save(spread(weights(), mesh, [Shard(0)]), checkpoint_id=path)
    state = spread(blank(weights()), mesh, [Shard(-1)])
    dcp.load(state, storage_reader=hrt.Reader(path))
    assert_same(local(state), local(spread(weights(), mesh, [Shard(-1)])))
    # The last rank wants nothing, and still takes part.
    keys = None if dist.get_rank() < 3 else []
    state = hrt.load(path, keys=keys, group=dist.group.WORLD, ranks_per_host=2)
    assert_same(state, weights() if keys is None else {})


def test_rows_saved_by_torch_load_as_columns_and_whole(on_all_ranks, tmp_path):
    on_all_ranks(check_resharding, tmp_path)


def check_failures(path, other):
    world, odd_one = dist.group.WORLD, dist.get_rank() == 2

    class Failing(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, read_item):
            if odd_one:
                raise ZeroDivisionError("no memory today")
            return super().resolve_tensor(read_item)

    for ranks_per_host in (None, 2, 1):
        arguments = {"group": world, "ranks_per_host": ranks_per_host}
        with pytest.raises(hr.Error, match="absent"):
            hrt.load(path / "absent" if odd_one else path, **arguments)
        with pytest.raises(hr.Error, match="different files"):
            hrt.load(other if odd_one else path, **arguments)
        with pytest.raises(dcp.CheckpointException) as raised:
            dcp.load(weights(), storage_reader=hrt.Reader(path, **arguments), planner=Failing())
        causes = [str(cause) for cause, _ in raised.value.failures.values()]
        assert len(causes) == 4 and all("no memory today" in cause for cause in causes)
        assert_same(hrt.load(path, **arguments), weights())


def test_one_failure_reaches_every_rank_and_leaves_the_group_usable(on_all_ranks, tmp_path):
    other = write({"w": noise(3)}, tmp_path, "pt")
    on_all_ranks(check_failures, write(weights(), tmp_path, "dcp"), other)


def check_death(path):
    class Fatal(torch.Tensor):
        def copy_(self, *arguments, **keywords):
            os.kill(os.getpid(), signal.SIGKILL)

    state = weights()
    if dist.get_rank() == 1:
        state["layers.0.weight"] = state["layers.0.weight"].as_subclass(Fatal)
    with pytest.raises(hr.UnavailableError, match="rank 1 died"):
        hrt.load_into(state, path, group=dist.group.WORLD, memory_budget=1 << 20)


check_death.deaths = 1


def test_a_rank_that_dies_fails_the_others(on_all_ranks, tmp_path):
    on_all_ranks(check_death, write(weights(), tmp_path, "safetensors"))
