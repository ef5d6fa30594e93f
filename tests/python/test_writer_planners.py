"""hrt.Writer and hrt.save with custom planners, distributed tensors and fsspec."""

import collections
import io
import weakref
from multiprocessing.reduction import ForkingPickler

import fsspec
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from states import assert_same, load_with_stock
from torch.distributed._shard.sharded_tensor import Shard as LocalShard
from torch.distributed._shard.sharded_tensor import ShardMetadata, init_from_local_shards
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import headrace as hr
import headrace.torch as hrt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def numbered(count=12, size=1000):
    return {f"t{i}": torch.arange(float(size)) % 7 + i for i in range(count)} | {"a": 1, "b": "x"}


def save(state, url, planner=None, **options):
    dcp.save(state, storage_writer=hrt.Writer(url, **options), planner=planner, no_dist=True)


class ReusesBuffers(dcp.DefaultSavePlanner):
    def __init__(self):
        super().__init__()
        self.buffer, self.stream, self.resolved = torch.empty(1000, 2)[:, 0], io.BytesIO(), []

    def transform_object(self, write_item, object):
        self.resolved.append(write_item.index.fqn)
        if isinstance(object, torch.Tensor):
            return self.buffer.copy_(object)
        self.stream.seek(0)
        self.stream.truncate()
        torch.save(object, self.stream)
        return self.stream


@pytest.mark.parametrize("memory_budget", [1, 20_000, 1 << 20])
def test_a_planner_may_reuse_its_buffers(tmp_path, memory_budget):
    planner = ReusesBuffers()
    save(numbered(), tmp_path, planner, memory_budget=memory_budget)
    assert_same(load_with_stock(tmp_path), numbered())
    assert planner.resolved == list(numbered())


class Casts(dcp.DefaultSavePlanner):
    """As in most programs, it does not correct the dtypes of its plan."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.copies, self.most_alive, self.most_unwritten = folder, [], 0, 0

    def resolve_data(self, write_item):
        data = super().resolve_data(write_item)
        if not isinstance(data, torch.Tensor):
            return data
        written = sum(file.stat().st_size for file in self.folder.glob("*.distcp"))
        self.most_unwritten = max(self.most_unwritten, len(self.copies) * data.nbytes / 2 - written)
        self.most_alive = max(self.most_alive, sum(copy() is not None for copy in self.copies))
        data = data.bfloat16()
        self.copies.append(weakref.ref(data.untyped_storage()))
        return data

    def create_global_plan(self, all_plans):
        plans, metadata = super().create_global_plan(all_plans)
        metadata.of_the_planner = "kept"
        return plans, metadata


def test_a_casting_planner_stays_within_the_budget_and_its_checkpoint_loads(tmp_path):
    state, planner = numbered(40, 50_000), Casts(tmp_path)
    save(state, tmp_path, planner, memory_budget=1_000_000)
    assert planner.most_alive == 0
    assert planner.most_unwritten <= 500_000
    want = {k: v.bfloat16() if isinstance(v, torch.Tensor) else v for k, v in state.items()}
    assert_same(load_with_stock(tmp_path), want)
    assert_same(hrt.load(tmp_path), want)
    assert dcp.FileSystemReader(tmp_path).read_metadata().of_the_planner == "kept"


def test_the_stock_planner_gets_one_file_whatever_the_budget(tmp_path):
    save(numbered(), tmp_path, memory_budget=1000, verify=False)
    assert len(list(tmp_path.glob("*.distcp"))) == 1


class Shortens(dcp.DefaultSavePlanner):
    def resolve_data(self, write_item):
        return super().resolve_data(write_item)[:1]


class ForgetsAChunk(dcp.DefaultSavePlanner):
    def finish_plan(self, new_plan):
        return dcp.SavePlan(new_plan.items[1:])


@pytest.mark.parametrize(
    ("planner", "message"), [(Shortens, "planned as"), (ForgetsAChunk, "nothing was saved")]
)
def test_what_would_not_load_replaces_nothing(tmp_path, planner, message):
    save({"old": torch.ones(2)}, tmp_path)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(dcp.CheckpointException, match=message):
        save({"v": torch.ones(2), "w": torch.ones(2)}, tmp_path, planner(), overwrite=True)
    assert sorted(tmp_path.iterdir()) == before
    assert list(load_with_stock(tmp_path)) == ["old"]


WHOLE = torch.arange(24.0).view(8, 3)


def sharded_tensor():
    rank = dist.get_rank()
    place = ShardMetadata([2 * rank, 0], [2, 3], f"rank:{rank}/cpu")
    return init_from_local_shards([LocalShard(WHOLE[2 * rank :][:2].clone(), place)], 8, 3)


def placed(rows):
    """A CheckpointableTensor with these rows of WHOLE, after one row of padding."""
    tensor = torch.cat([torch.zeros(1, 3), WHOLE[rows]])
    tensor.global_shape = (8, 3)
    tensor.global_offsets = tuple((row, 0) for row in rows)
    tensor.local_offsets = tuple((1 + i, 0) for i in range(len(rows)))
    tensor.local_sizes = ((1, 3),) * len(rows)
    return tensor


def save_in_background(folder):
    mesh, rank = init_device_mesh("cpu", (4,)), dist.get_rank()
    state = {"sharded": sharded_tensor(), "dtensor": distribute_tensor(WHOLE, mesh, [Shard(1)])}
    if hasattr(dcp, "CheckpointableTensor"):
        state["placed"] = placed([rank, 7 - rank])
    state["scalar"] = DTensor.from_local(torch.tensor(5.0), mesh, [Replicate()])
    dcp.save(state, storage_writer=hrt.Writer(folder / "now"))
    group = dist.new_group(backend="gloo")
    pending = dcp.async_save(
        state, storage_writer=hrt.Writer(folder / "later"), process_group=group
    )
    state["sharded"].local_shards()[0].tensor.zero_()
    for name in state.keys() - {"sharded"}:
        state[name].zero_()
    pending.result()
    dist.destroy_process_group(group)


def test_every_kind_of_distributed_tensor_is_saved_now_or_in_the_background(on_all_ranks, tmp_path):
    on_all_ranks(save_in_background, tmp_path)
    names = ["sharded", "dtensor"] + ["placed"] * hasattr(dcp, "CheckpointableTensor")
    want = dict.fromkeys(names, WHOLE) | {"scalar": torch.tensor(5.0)}
    for name in ("now", "later"):
        assert_same(load_with_stock(tmp_path / name), want)
        assert_same(hrt.load(tmp_path / name), want)


def test_the_staged_copy_keeps_ties_containers_and_placement(tmp_path):
    weight = torch.ones(3)
    state = collections.OrderedDict(a=weight, b=[weight.detach()], c=placed([4]), log=[1])
    staged = hrt.Writer(tmp_path).stage(state)
    weight.zero_()
    state["log"].append(2)
    assert type(staged) is collections.OrderedDict
    assert (staged["a"].tolist(), staged["log"]) == ([1, 1, 1], [1])
    assert staged["a"].data_ptr() == staged["b"][0].data_ptr()
    # As async_save hands it to another process.
    assert ForkingPickler.loads(ForkingPickler.dumps(staged["c"])).global_offsets == ((4, 0),)


def save_one_file(folder):
    mesh, rank = init_device_mesh("cpu", (4,)), dist.get_rank()
    parts = [
        distribute_tensor(WHOLE, mesh, [Shard(0)]),
        DTensor.from_local(WHOLE, mesh, [Partial()]),
        sharded_tensor(),
        placed([rank]),
    ]
    wholes = {"copy": distribute_tensor(WHOLE, mesh, [Replicate()]), "rows": placed([*range(8)])}
    for suffix in (".pt", ".safetensors"):
        path = folder / f"{rank}{suffix}"
        for part in parts:
            with pytest.raises(hr.UsageError, match="only a part"):
                hrt.save({"w": part}, path)
        assert not path.exists()
        hrt.save(wholes, path, verify=False)
        assert_same(load_with_stock(path), {"copy": WHOLE, "rows": WHOLE})
        assert_same(hrt.load(path), {"copy": WHOLE, "rows": WHOLE})


def test_one_file_takes_a_distributed_tensor_only_if_this_rank_holds_it_all(on_all_ranks, tmp_path):
    on_all_ranks(save_one_file, tmp_path)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_fsspec_sees_a_save_at_once(serve, monkeypatch, scheme):
    store = serve()
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    options = {"storage_options": store.storage_options}
    settings = {"token": "anon"} if scheme == "gs" else {}
    files = fsspec.filesystem(scheme, endpoint_url=store.endpoint, **settings)

    def listed(folder):
        return sorted(name.rsplit("/", 1)[-1] for name in files.ls(f"bucket/{folder}"))

    state = {"w": torch.ones(2)}
    save(state, f"{scheme}://bucket/run/1", **options)
    assert listed("run") == ["1"]
    save(state, f"{scheme}://bucket/run/2/", **options)
    assert listed("run") == ["1", "2"]
    hrt.save(state, f"{scheme}://bucket/run/3/w.pt", **options)
    assert listed("run") == ["1", "2", "3"]
    before = listed("run/2")
    save(state, f"{scheme}://bucket/run/2", overwrite=True, **options)
    assert before != listed("run/2") == sorted(p.name for p in (store.bucket / "run/2").iterdir())
    type(files).clear_instance_cache()
