"""Sending bytes between hosts through a process group."""

import datetime

import numpy as np
import torch
import torch.distributed as dist


def tensor_over(memory: memoryview) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(memory, np.uint8))


def device_type(group: dist.ProcessGroup) -> str:
    """Where the group's collectives take their tensors."""
    backends = dist.get_backend_config(group)
    return "cpu" if "cpu:" in backends else backends.partition(":")[0]


class GroupCluster:
    """Moves bytes between hosts: in place over gloo, and through the current GPU over NCCL."""

    def __init__(self, group: dist.ProcessGroup, hosts: list[int], timeout: float) -> None:
        self.rank = group.rank()
        self.hosts = hosts
        self._group = group
        self._timeout = datetime.timedelta(seconds=timeout)
        # The load's own thread has no current device.
        on_cpu = device_type(group) == "cpu"
        self._gpu = -1 if on_cpu else torch.cuda.current_device()
        self._device = torch.device("cpu") if on_cpu else torch.device("cuda", self._gpu)

    def all_gather(self, mine: memoryview, everyones: memoryview) -> None:
        result = tensor_over(everyones)
        with torch.cuda.device(self._gpu):
            received = self._room_for(result)
            parts = list(received.chunk(len(self.hosts)))
            sent = tensor_over(mine).to(self._device)
            self._wait(dist.all_gather(parts, sent, self._group, async_op=True))
            result.copy_(received)

    def all_to_all(
        self, send: memoryview, send_sizes: list[int], receive: memoryview, receive_sizes: list[int]
    ) -> None:
        result = tensor_over(receive)
        with torch.cuda.device(self._gpu):
            received = self._room_for(result)
            sent = tensor_over(send).to(self._device)
            self._wait(
                dist.all_to_all_single(
                    received, sent, receive_sizes, send_sizes, self._group, async_op=True
                )
            )
            result.copy_(received)

    def _wait(self, work: dist.Work | None) -> None:
        """Only with a timeout does NCCL block this thread, and raise if a rank has died."""
        assert work is not None
        work.wait(self._timeout)

    def _room_for(self, result: torch.Tensor) -> torch.Tensor:
        """Copying a tensor to itself costs nothing."""
        return result if self._gpu < 0 else torch.empty_like(result, device=self._device)
