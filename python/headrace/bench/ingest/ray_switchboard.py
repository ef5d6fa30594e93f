"""Carries the harness's messages to Ray Train's workers. Its process imports no framework."""

import asyncio
import time
from collections import Counter, defaultdict
from typing import Any

from headrace.bench.driver import Message


class Switchboard:
    """An actor that passes numbered orders to the ranks, and their replies back."""

    def __init__(self, world_size: int) -> None:
        self.world_size = world_size
        self.changed = asyncio.Condition()
        self.orders: list[Message] = []
        self.starts: Counter[int] = Counter()
        self.replies: dict[int, dict[int, Message]] = defaultdict(dict)
        """To the last order, by the start of the trainer's workers that gave them, then by rank."""
        self.notes: dict[str, Any] = {}

    async def join(self, rank: int) -> tuple[int, list[Message]]:
        """Which start of the workers this is, and the orders so far."""
        self.starts[rank] += 1
        return self.starts[rank], self.orders

    async def order(self, number: int) -> Message:
        async with self.changed:
            await self.changed.wait_for(lambda: number < len(self.orders))
            return self.orders[number]

    async def reply(self, number: int, start: int, rank: int, reply: Message) -> None:
        async with self.changed:
            if number == len(self.orders) - 1:
                self.replies[start][rank] = reply
            self.changed.notify_all()

    async def ask(self, order: Message) -> list[Message]:
        """Waits for an error, or for all ranks of one start."""

        def answer() -> list[Message]:
            for replies in self.replies.values():
                if len(replies) == self.world_size or any("error" in r for r in replies.values()):
                    return [replies[rank] for rank in sorted(replies)]
            return []

        async with self.changed:
            self.orders.append(order)
            self.replies.clear()
            if order["op"] == "prepare":
                self.notes.clear()
            self.changed.notify_all()
            return await self.changed.wait_for(answer)

    async def note(self, name: str, value: Any) -> None:
        """Keeps what must outlive a worker until the next run, with the time by one clock."""
        self.notes[name] = (time.monotonic(), value)

    async def read_notes(self) -> dict[str, Any]:
        return self.notes
