"""The ranks of a process group, as a load meets them."""

import numpy as np
import torch
import torch.distributed as dist

from headrace._errors import UnavailableError, UsageError
from headrace._meeting import gather_by_adding
from headrace.torch._exchange import GroupCluster, device_type
from headrace.torch._internals import backend_timeout


def timeout_of(group: dist.ProcessGroup) -> float:
    return backend_timeout(group, torch.device(device_type(group))).total_seconds()


class GroupRanks:
    """See `headrace._meeting.Ranks`."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.rank = group.rank()
        self.timeout = timeout_of(group)
        self._group = group

    def name(self, rank: int) -> str:
        return f"rank {dist.get_global_rank(self._group, rank)}"

    def all_gather(self, mine: str) -> list[str]:
        return gather_by_adding(mine, self.rank, self._group.size(), self._add_up)

    def cluster(self, hosts: list[int]) -> GroupCluster:
        return GroupCluster(self._group, hosts, self.timeout)

    def _add_up(self, values: np.ndarray) -> np.ndarray:
        # The backend's own threads may not write to an inference tensor.
        with torch.inference_mode(False):
            tensor = torch.from_numpy(values).to(device_type(self._group))
            try:
                dist.all_reduce(tensor, group=self._group)
                return tensor.cpu().numpy()
            except RuntimeError as error:
                raise UnavailableError(
                    f"not all ranks of the group took part in the load: {error}"
                ) from error


def ranks_of(group: dist.ProcessGroup | None) -> GroupRanks | None:
    """None for a rank that loads alone."""
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise UsageError(
            f"group is {group!r}, but must be a process group that this rank belongs to, such as "
            "torch.distributed.group.WORLD"
        )
    return GroupRanks(group) if group is not None and group.size() > 1 else None
