"""CUDA destinations. `make test-gpu` runs these; the NCCL test takes every GPU."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from loadable import FORMATS, assert_same, blank, size_of, weights, write

import headrace.torch as hrt
from headrace.torch._group import GroupRanks

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("memory_budget", [None, 1 << 20])
def test_tensors_arrive_on_the_gpu(tmp_path, format, memory_budget):
    path = write(weights(), tmp_path, format)
    state = hrt.load(path, "cuda", memory_budget=memory_budget)
    assert all(tensor.is_cuda for tensor in state.values())
    assert_same(state, weights())
    state = blank(weights(), device="cuda", dtype=torch.float64)
    state["layers.0.weight"] = torch.zeros(1024, 640, device="cuda", dtype=torch.float64).T
    dcp.load(state, storage_reader=hrt.Reader(path, memory_budget=memory_budget))
    assert_same(state, {name: tensor.double() for name, tensor in weights().items()})


def test_copies_follow_the_work_that_the_caller_has_queued(tmp_path):
    path = write(weights(), tmp_path, "safetensors")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(2_000_000_000)
        state = blank(weights(), device="cuda")
        hrt.load_into(state, path)
    torch.cuda.synchronize()
    assert_same(state, weights())


def load_over_nccl(rank, size, path, storage_options):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{path}.rendezvous", rank=rank, world_size=size)
    world, stats = dist.group.WORLD, hrt.LoadStats()
    # A load in a group of one makes no collective call, so these are all that one GPU can try.
    cluster = GroupRanks(world).cluster(list(range(size)))
    mine, received = memoryview(bytearray([rank] * size)), memoryview(bytearray(b"?" * size))
    cluster.all_gather(mine[:1], received)
    assert list(received) == list(range(size))
    received[:] = b"?" * size
    cluster.all_to_all(mine, [1] * size, received, [1] * size)
    assert list(received) == list(range(size))

    url, options = f"s3://bucket/{path.name}", {"storage_options": storage_options}
    state = hrt.load(url, "cuda", group=world, ranks_per_host=1, stats=stats, **options)
    assert_same(state, weights())
    exchanged = torch.tensor(stats.bytes_exchanged, device="cuda")
    dist.all_reduce(exchanged)
    assert exchanged.item() == pytest.approx((size - 1) * size_of(state), rel=0.05)
    dist.destroy_process_group()


def test_hosts_exchange_over_nccl(serve):
    size = torch.cuda.device_count()
    assert size > 0
    server = serve()  # Local files are not relayed between hosts.
    path = write(weights(), server.bucket, "safetensors")
    torch.multiprocessing.spawn(load_over_nccl, (size, path, server.storage_options), nprocs=size)
