"""Which rank of how many this process is, and how many cores are its own."""

import math
import os
import re
import sys
from typing import NamedTuple

from headrace import _core
from headrace._errors import UsageError

# Each launcher's variables for the rank and the world size. One that runs inside another comes
# first: torchrun under mpirun, and mpirun within a Slurm job.
_LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
]
_RANKS_ON_HOST = [
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "HOROVOD_LOCAL_SIZE",
]
_FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0


class Ranks(NamedTuple):
    rank: int | None
    """None under Lightning on a later host, until its process group starts."""
    world_size: int


def _number(name: str) -> int | None:
    text = os.environ.get(name)
    try:
        return int(text) if text else None
    except ValueError:
        raise UsageError(f"the environment variable {name} is {text!r}, not a number") from None


def _is_slurm_shell() -> bool:
    """A job's script or terminal has the variables of task 0, but runs alone."""
    step = _number("SLURM_STEP_ID")
    if step is None:
        return os.environ.get("ENVIRONMENT") == "BATCH"
    return step >= _FIRST_SPECIAL_SLURM_STEP or "SLURM_PTY_PORT" in os.environ


def ranks_of_framework() -> Ranks | None:
    """From torch.distributed or JAX, if the program has started one."""
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return Ranks(torch.get_rank(), torch.get_world_size())
    jax = sys.modules.get("jax")
    if jax is not None and jax.distributed.is_initialized():
        return Ranks(jax.process_index(), jax.process_count())
    return None


def ranks_of_launcher() -> Ranks | None:
    stated_size = _number("WORLD_SIZE")
    for rank_name, size_name in _LAUNCHERS:
        if rank_name not in os.environ or (rank_name == "SLURM_PROCID" and _is_slurm_shell()):
            continue
        rank, size = _number(rank_name), _number(size_name)
        if rank is not None and size is not None and stated_size in (None, size):
            return Ranks(rank, size)
    if stated_size is None:
        return None
    if stated_size == 1:
        return Ranks(0, 1)
    # Lightning states the rank only on its host.
    rank, host = _number("LOCAL_RANK"), _number("NODE_RANK")
    if rank is None:
        raise UsageError(f"WORLD_SIZE is {stated_size} but there is no RANK; pass rank")
    if not host:
        return Ranks(rank, stated_size)
    each = _number("LOCAL_WORLD_SIZE")
    return Ranks(host * each + rank if each else None, stated_size)


def choose_ranks(rank: int | None, world_size: int | None) -> Ranks:
    """Finds out whichever of the two is not given."""
    if world_size is not None and (rank is not None or world_size == 1):
        return Ranks(rank or 0, world_size)
    if rank is not None:
        stated_size = _number("WORLD_SIZE")
        found = ranks_of_framework() or (Ranks(rank, stated_size) if stated_size else None)
        return Ranks(rank, (found or ranks_of_launcher() or Ranks(0, 1)).world_size)
    found = ranks_of_framework() or ranks_of_launcher()
    if world_size is None:
        return found or Ranks(0, 1)
    if found and found.world_size == world_size:
        return found
    if not found and (rank := _number("RANK")) is not None:
        return Ranks(rank, world_size)
    size = found.world_size if found else 1
    raise UsageError(f"world_size is {world_size}, but the job is found to have {size}; pass rank")


def _slurm_tasks_on_host() -> int | None:
    """The list of every host's tasks looks like "4(x2),3"."""
    names = ["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"]
    listed = next(filter(None, map(os.environ.get, names)), "")
    host, tasks = _number("SLURM_NODEID") or 0, None
    for tasks, hosts in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):  # noqa: B007
        host -= int(hosts or 1)
        if host < 0:
            break
    if tasks is not None:
        return int(tasks)
    total, hosts = _number("SLURM_NTASKS"), _number("SLURM_NNODES") or 1
    return total and math.ceil(total / hosts)


def _unannounced_ranks_on_host() -> int:
    """mp.spawn and Lightning do not say, so this is one for each GPU or, without any, all."""
    found = ranks_of_framework()
    size = found.world_size if found else _number("WORLD_SIZE") or 1
    torch = sys.modules.get("torch")
    if size == 1 or torch is None or not (found or "LOCAL_RANK" in os.environ):
        return 1
    if found and not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return 1  # JAX, which runs one process on each host unless a launcher says otherwise.
    return min(size, torch.cuda.device_count() or size)


def threads_for_each_rank() -> int:
    """This rank's part of the cores and of the cgroup's quota, which the host's ranks share."""
    own = shared = len(os.sched_getaffinity(0))
    ranks = _number("LOCAL_WORLD_SIZE")
    if not ranks:
        ranks = next(filter(None, map(_number, _RANKS_ON_HOST)), None)
        if not ranks and "SLURM_PROCID" in os.environ and not _is_slurm_shell():
            ranks = _slurm_tasks_on_host()
        if ranks and ranks > 1:
            # These launchers may have bound the rank to its part already.
            shared = _number("SLURM_CPUS_ON_NODE") or len(os.sched_getaffinity(os.getppid()))
        else:
            ranks = _unannounced_ranks_on_host()
    shared = min(shared, math.ceil(_core.cpu_quota() or shared))
    return max(min(own, shared // max(ranks, 1)), 1)
