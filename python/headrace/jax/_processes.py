"""Loading together with the other JAX processes, met through JAX's coordination service."""

import itertools
import json
import secrets
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import jax
from jax._src import distributed

from headrace._errors import UnavailableError, UsageError
from headrace._load import Company, host_groups, host_identity, number_hosts

MEETING_SECONDS = 300

_meetings: dict[tuple[int, ...], Iterator[int]] = defaultdict(itertools.count)


def _all_gather(processes: tuple[int, ...], mine: dict[str, Any]) -> list[dict[str, Any]]:
    """JAX's public collectives would compile a program, and involve every process of the job."""
    client: Any = distributed.global_state.client
    series, number = f"headrace/{zlib.crc32(repr(processes).encode())}", next(_meetings[processes])
    folder = f"{series}/{number}"
    try:
        client.key_value_set(f"{folder}/{jax.process_index()}", json.dumps(mine))
        client.wait_at_barrier(folder, MEETING_SECONDS * 1000, processes)
        cards = dict(client.key_value_dir_get(folder))
        # Everyone has come to this meeting, so nobody still reads the last.
        client.key_value_delete(f"{series}/{number - 1}/{jax.process_index()}")
    except jax.errors.JaxRuntimeError as error:
        raise UnavailableError(
            f"not all {len(processes)} processes joined the load ({str(error).splitlines()[0]}); "
            "each one that has a device in the shardings must make the same call, or pass "
            "share=False"
        ) from error
    return [json.loads(cards[f"{folder}/{process}"]) for process in processes]


class Processes:
    """Those that load together. This one loads alone unless it is one of several."""

    def __init__(self, indices: Iterable[int]) -> None:
        self._indices = tuple(sorted(set(indices)))
        self._alone = len(self._indices) < 2 or jax.process_index() not in self._indices

    def abandon(self, cause: Exception) -> None:
        """Takes the place of `meet` in a process that has failed, so that the others fail too."""
        if not self._alone:
            _all_gather(self._indices, {"failure": f"{type(cause).__name__}: {cause}"})

    def meet(self, request: str, ranks_per_host: int | None) -> Iterator[Company]:
        """A company for each load that follows. All must give the same `request`. Collective."""
        if self._alone:
            return itertools.repeat(Company())
        terms = [zlib.crc32(request.encode()), ranks_per_host]
        mine = {"terms": terms, "host": host_identity(), "token": secrets.token_hex(16)}
        cards = _all_gather(self._indices, mine)
        for process, card in zip(self._indices, cards, strict=True):
            if "failure" in card:
                raise UnavailableError(f"process {process} could not load: {card['failure']}")
        if any(card["terms"] != terms for card in cards):
            raise UsageError(
                "the processes were given different names, shardings or settings; make the same "
                "call in all, or pass share=False"
            )
        hosts = number_hosts([card["host"] for card in cards], ranks_per_host)
        position = self._indices.index(jax.process_index())
        return (
            Company(host_groups(hosts, f"{cards[0]['token']}-{number}")[position])
            for number in itertools.count()
        )
