"""What the drivers that use torch have in common."""

import hashlib
import os
from typing import Any

import torch
import torch.distributed as dist

from headrace import UsageError
from headrace.bench.driver import Message, Setup
from headrace.torch import _staging


def meeting_point(setup: Setup) -> dist.Store:
    if setup.real_hosts == 1:
        return dist.FileStore(os.path.join(setup.workdir, "rendezvous"), setup.world_size)
    host, _, port = setup.coordinator.rpartition(":")
    return dist.TCPStore(host, int(port), setup.world_size, is_master=setup.rank == 0)


def join_process_group(setup: Setup) -> None:
    """Starts gloo among the arm's ranks, and gives each rank its share of the cores."""
    if setup.machine_ranks == setup.world_size:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // setup.machine_ranks))
    dist.init_process_group(
        "gloo", store=meeting_point(setup), rank=setup.rank, world_size=setup.world_size
    )


def choose_device(setup: Setup) -> torch.device:
    """The case's `device`. The ranks of a host take its GPUs in turn.

    With `staged`, Headrace treats the CPU as it would a GPU.
    """
    _staging.forced = setup.params.get("staged", False)
    if setup.params.get("device", "cpu") == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UsageError("`device: cuda`, but torch sees no GPU on this host; use --device cpu")
    torch.cuda.set_device(setup.rank % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def report_of(stats: Any) -> Message:
    names = ("bytes_read", "num_reads", "bytes_exchanged", "retries")
    return {name: getattr(stats, name) for name in names}


def sha256(tensor: torch.Tensor) -> str:
    """Of the row-major bytes."""
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return hashlib.sha256(flat.view(torch.uint8).numpy().data if flat.numel() else b"").hexdigest()
