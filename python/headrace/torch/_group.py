"""Loading together with the ranks of a process group."""

import hashlib
import secrets
import struct

import numpy as np
import torch
import torch.distributed as dist

from headrace._errors import UnavailableError, UsageError
from headrace._load import Company, host_groups, host_identity, number_hosts

# A rank's host, its `ranks_per_host` and a secret. One size for all saves a collective.
_CARD = struct.Struct("32s32s16s")


def _tensor_over(memory: memoryview) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(memory, np.uint8))


def _device_type(group: dist.ProcessGroup) -> str:
    """Where the group's collectives take their tensors."""
    backends = dist.get_backend_config(group)
    return "cpu" if "cpu:" in backends else backends.partition(":")[0]


class GroupCluster:
    """Moves bytes between hosts: in place over gloo, and through the current GPU over NCCL."""

    def __init__(self, group: dist.ProcessGroup, hosts: list[int]) -> None:
        self.rank = group.rank()
        self.hosts = hosts
        self._group = group
        # The load's own thread has no current device.
        on_cpu = _device_type(group) == "cpu"
        self._gpu = -1 if on_cpu else torch.cuda.current_device()
        self._device = torch.device("cpu") if on_cpu else torch.device("cuda", self._gpu)

    def all_gather(self, mine: memoryview, everyones: memoryview) -> None:
        result = _tensor_over(everyones)
        with torch.cuda.device(self._gpu):
            received = self._room_for(result)
            parts = list(received.chunk(len(self.hosts)))
            dist.all_gather(parts, _tensor_over(mine).to(self._device), self._group)
            result.copy_(received)

    def all_to_all(
        self, send: memoryview, send_sizes: list[int], receive: memoryview, receive_sizes: list[int]
    ) -> None:
        result = _tensor_over(receive)
        with torch.cuda.device(self._gpu):
            received = self._room_for(result)
            sent = _tensor_over(send).to(self._device)
            dist.all_to_all_single(received, sent, receive_sizes, send_sizes, self._group)
            result.copy_(received)

    def _room_for(self, result: torch.Tensor) -> torch.Tensor:
        """Copying a tensor to itself costs nothing."""
        return result if self._gpu < 0 else torch.empty_like(result, device=self._device)


def check_group(group: object) -> None:
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise UsageError(
            f"group is {group!r}, but must be a process group that this rank belongs to, such as "
            "torch.distributed.group.WORLD"
        )


def cluster_of(group: dist.ProcessGroup | None, hosts: list[int]) -> GroupCluster | None:
    return GroupCluster(group, hosts) if group is not None and max(hosts) > 0 else None


def meet(group: dist.ProcessGroup | None, ranks_per_host: int | None) -> Company:
    """Finds out who shares this rank's host. Collective."""
    check_group(group)
    if group is None or group.size() == 1:
        return Company()
    host = hashlib.sha256(host_identity().encode()).digest()
    card = bytearray(_CARD.pack(host, str(ranks_per_host).encode(), secrets.token_bytes(16)))
    mine = _tensor_over(memoryview(card)).to(_device_type(group))
    cards = mine.new_empty(group.size(), _CARD.size)
    try:
        dist.all_gather(list(cards), mine, group)
    except RuntimeError as error:
        raise UnavailableError(f"not all ranks of the group joined the load: {error}") from error
    identities, splits, tokens = zip(*_CARD.iter_unpack(cards.cpu().numpy().tobytes()), strict=True)
    if len(set(splits)) > 1:
        raise UsageError("the ranks were given different ranks_per_host; give all the same")
    hosts = number_hosts(identities, ranks_per_host)
    return Company(host_groups(hosts, tokens[0].hex())[group.rank()], cluster_of(group, hosts))
