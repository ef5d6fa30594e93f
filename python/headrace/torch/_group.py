"""Loading together with the ranks of a process group."""

import hashlib
import secrets
import struct

import torch.distributed as dist

from headrace._errors import UnavailableError, UsageError
from headrace._load import Company, host_groups, host_identity, number_hosts
from headrace.torch._exchange import GroupCluster, device_type, tensor_over

# A rank's host, its `ranks_per_host` and a secret. One size for all saves a collective.
_CARD = struct.Struct("32s32s16s")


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
    mine = tensor_over(memoryview(card)).to(device_type(group))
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
