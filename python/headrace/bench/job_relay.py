"""`launcher: job`: an agent under each process of a job, reached through torch.distributed."""

import os
from datetime import timedelta
from typing import Any, cast

import torch.distributed as dist

import headrace
from headrace.bench.driver import Message
from headrace.bench.relay import Agent

MEETING_TIME = timedelta(minutes=2)
IDLE_TIME = timedelta(days=7)
"""The other ranks wait while rank 0 makes fixtures. If it dies, its connections tell them."""


class JobRelay:
    """Rank 0 leads rounds, in each of which every rank gets a request or none, and answers."""

    def open(
        self, rank: int, size: int, node: str, master_address: str, master_port: str, program: str
    ) -> Message:
        os.environ.update(MASTER_ADDR=master_address, MASTER_PORT=master_port)
        try:
            dist.init_process_group("gloo", rank=rank, world_size=size, timeout=MEETING_TIME)
        except RuntimeError as error:
            raise headrace.UnavailableError(
                f"rank {rank} of {size} could not meet the others at {master_address}:"
                f"{master_port} ({str(error).splitlines()[0]}); start the same command on every "
                "rank, or pass --launcher local to run alone"
            ) from None
        self.group = cast(dist.ProcessGroup, dist.new_group(timeout=IDLE_TIME))
        self.rank, self.size = rank, size
        self.agent = Agent(program)
        address = master_address if rank == 0 else os.uname().nodename
        return {"agents": self.gather({"node": node, "address": address})}

    def scatter(self, requests: list[Any] | None) -> Any:
        received = [None]
        dist.scatter_object_list(received, requests, src=0, group=self.group)
        return received[0]

    def gather(self, reply: Message | None) -> Any:
        replies: list[Any] | None = [None] * self.size if self.rank == 0 else None
        dist.gather_object(reply, replies, dst=0, group=self.group)
        return replies

    def round(self, requests: list[Any] | None) -> Any:
        """Returns False once rank 0 has closed."""
        try:
            request = self.scatter(requests)
            if request == "close":
                return False
            return self.gather(request and self.agent.ask(request))
        except RuntimeError as error:
            raise headrace.UnavailableError(f"lost another of its processes: {error}") from None

    def exchange(self, requests: list[tuple[int, Message]]) -> Message:
        by_agent = dict(requests)
        replies = self.round([by_agent.get(rank) for rank in range(self.size)])
        return {"replies": [(agent, replies[agent]) for agent in by_agent]}

    def follow(self) -> Message:
        while self.round(None) is not False:
            pass
        return {}

    def close(self) -> Message:
        if self.rank == 0:
            self.round(["close"] * self.size)
        dist.destroy_process_group()
        return {}
