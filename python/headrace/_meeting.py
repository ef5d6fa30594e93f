"""How the ranks of a load meet and agree, in any framework.

Each rank opens the checkpoint, plans, and tells the others its `RankInfo`. From the same infos
`agree` gives every rank the same answer, or the same error. A framework supplies only `Ranks`.
"""

import contextlib
import itertools
import json
import operator
import os
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from headrace import _core
from headrace._errors import ChangedError, Error, UnavailableError, UsageError
from headrace._load import Cluster, HostGroup, LoadGroup, Source
from headrace._match import Match


class Ranks(Protocol):
    """A framework's processes that load together."""

    rank: int
    timeout: float  # The seconds for which a rank waits for another.

    def name(self, rank: int) -> str:
        """For a message, such as "rank 3"."""

    def all_gather(self, mine: str) -> list[str]:
        """Messages may differ in length. Raises UnavailableError if a rank does not come."""

    def cluster(self, hosts: list[int]) -> Cluster | None:
        """None if the framework cannot send tensors between hosts."""


def gather_by_adding(
    mine: str, rank: int, size: int, add_up: Callable[[np.ndarray], np.ndarray]
) -> list[str]:
    """`Ranks.all_gather` from a sum over all ranks, so that no message is padded to the longest."""
    encoded = np.frombuffer(mine.encode(), np.uint8)
    lengths = np.zeros(size, np.int32)
    lengths[rank] = len(encoded)
    bounds = [0, *itertools.accumulate(add_up(lengths).tolist())]
    joined = np.zeros(bounds[-1], np.uint8)
    joined[bounds[rank] : bounds[rank + 1]] = encoded
    if joined.size:
        joined = add_up(joined)
    return [joined[start:end].tobytes().decode() for start, end in itertools.pairwise(bounds)]


class RankInfo(NamedTuple):
    """What a rank tells the others once it has planned."""

    host: str  # Equal for the processes that can reach each other's sockets, and so share memory.
    ranks_per_host: int | None
    opened: tuple[str, int, int, bool]
    terms: str  # Those of its `Plan`.
    secret: str


def rank_info(
    checkpoint: _core.Checkpoint, ranks_per_host: int | None, terms: str = ""
) -> RankInfo:
    if ranks_per_host is not None:
        if not hasattr(ranks_per_host, "__index__") or ranks_per_host < 1:
            raise UsageError(f"ranks_per_host is {ranks_per_host!r}, but must be a positive int")
        ranks_per_host = operator.index(ranks_per_host)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    host = f"{socket.gethostname()} {boot} {os.stat('/proc/self/ns/net').st_ino} {os.geteuid()}"
    opened = _core.identify(checkpoint)
    return RankInfo(host, ranks_per_host, opened, terms, secrets.token_hex(16))


class Agreement(NamedTuple):
    """What follows from the infos of all ranks."""

    hosts: list[int]  # Of each rank, numbered from zero.
    secret: str
    relays: bool  # Whether a host may read for other hosts.
    needs_samples: bool  # Whether hosts hold copies, whose bytes they must still compare.

    def leads_host(self, rank: int) -> bool:
        return self.hosts.index(self.hosts[rank]) == rank


def agree(names: Sequence[str], infos: Sequence[RankInfo]) -> Agreement:
    """Raises unless the ranks with these names and infos can load together."""
    first = infos[0]
    numbers: dict[tuple[str, int], int] = {}
    hosts = []
    for rank, (name, info) in enumerate(zip(names, infos, strict=True)):
        if info.ranks_per_host != first.ranks_per_host:
            raise UsageError(
                f"{names[0]} and {name} were given different ranks_per_host; give all the same"
            )
        part = rank // (info.ranks_per_host or len(infos))
        hosts.append(numbers.setdefault((info.host, part), len(numbers)))
    sameness = _core.compare_identities(
        [(name, host, info.opened) for name, host, info in zip(names, hosts, infos, strict=True)]
    )
    for name, info in zip(names, infos, strict=True):
        if info.terms != first.terms:
            raise UsageError(
                f"{names[0]} and {name} were given different names, shardings or settings; make "
                "the same call in all, or pass share=False"
            )
    relays = len(numbers) > 1 and sameness == _core.Sameness.SAME_OBJECTS
    return Agreement(hosts, first.secret, relays, sameness == _core.Sameness.COPIES)


def expect_same_samples(url: str, samples: dict[str, int]) -> None:
    """Takes `hash_samples` by the name of the rank that took them; zero stands for none."""
    taken = [(name, sample) for name, sample in samples.items() if sample]
    if odd := [name for name, sample in taken if sample != taken[0][1]]:
        raise ChangedError(
            f"{url}: {taken[0][0]} and {odd[0]} see different files, with the same names and "
            "shapes but other values; copy the checkpoint to each host again"
        )


class Plan(Protocol):
    """What a rank has planned, as far as the others need to know."""

    match: Match
    terms: str  # Whatever else must be the same on all ranks.


PlanType = TypeVar("PlanType", bound=Plan)


class Meeting:
    """One rank's place among ranks that have agreed; by default it is alone.

    Without `ranks`, hosts load apart and the framework must tell each of another's failure.
    """

    def __init__(
        self,
        agreement: Agreement | None = None,
        rank: int = 0,
        timeout: float = 0,
        ranks: Ranks | None = None,
    ) -> None:
        self._hosts = agreement.hosts if agreement else [0]
        self._secret = agreement.secret if agreement else ""
        self._rank, self._timeout, self._ranks = rank, timeout, ranks
        self._cluster = (
            ranks.cluster(self._hosts) if ranks and agreement and agreement.relays else None
        )
        self._loads = itertools.count()

    @property
    def is_alone(self) -> bool:
        return len(self._hosts) == 1

    def load_group(self, across_hosts: bool = True) -> LoadGroup:
        """For the next of the loads that all ranks make. Only hosts need the framework's group."""
        if self.is_alone:
            return LoadGroup()
        host = self._hosts[self._rank]
        place, size = self._hosts[: self._rank].count(host), self._hosts.count(host)
        name = f"{self._secret}-{host}-{next(self._loads)}"
        cluster = self._cluster if across_hosts else None
        return LoadGroup(HostGroup(name, place, size, self._timeout), cluster)

    def loading(self) -> contextlib.AbstractContextManager[object]:
        """Surrounds the loads. Hosts that exchange no bytes learn here whether another failed."""
        if self._ranks and max(self._hosts) > 0 and self._cluster is None:
            return on_all_ranks(self._ranks)
        return contextlib.nullcontext()


def meet(
    ranks: Ranks | None,
    ranks_per_host: int | None,
    source: Source,
    make_plan: Callable[[_core.Checkpoint], PlanType],
) -> tuple[Meeting, PlanType]:
    """Opens, plans and agrees. The plan's match becomes that of the whole group. Collective."""
    if ranks is None:
        plan = make_plan(source.open())
        plan.match.check(source.open())
        return Meeting(), plan
    resolved = resolve_once(ranks, source)
    with on_all_ranks(ranks) as messages:
        checkpoint = source.open(resolved)
        plan = make_plan(checkpoint)
        info = rank_info(checkpoint, ranks_per_host, plan.terms)
        messages.append([info, plan.match.pack(checkpoint)])
    names = [ranks.name(rank) for rank in range(len(messages))]
    agreement = agree(names, [RankInfo(*info) for info, _ in messages])
    plan.match = Match.join(checkpoint, [packed for _, packed in messages])
    plan.match.check(checkpoint)
    if agreement.needs_samples:
        with on_all_ranks(ranks) as samples:
            leads = agreement.leads_host(ranks.rank)
            samples.append(_core.hash_samples(checkpoint, source.counters) if leads else 0)
        expect_same_samples(checkpoint.url, dict(zip(names, samples, strict=True)))
    return Meeting(agreement, ranks.rank, ranks.timeout, ranks), plan


def resolve_once(ranks: Ranks, source: Source) -> dict[str, str]:
    """What the first rank learnt from the Hub, so that all load one commit. Collective."""
    with on_all_ranks(ranks) as messages:
        if ranks.rank == 0 and (resolved := source.resolve()):
            messages.append(resolved)
    return messages[0] or {}


@contextlib.contextmanager
def on_all_ranks(ranks: Ranks | None, job: str = "load") -> Iterator[list[Any]]:
    """Runs the body on every rank, and raises on all if it raises on one. Collective.

    The body may put one JSON value in the list, which afterwards holds that of each rank.
    """
    messages: list[Any] = []
    if ranks is None:
        yield messages
        return
    try:
        yield messages
        mine = json.dumps({"value": messages[0]}) if messages else ""
    except Exception as error:
        failure = json.dumps({"failure": f"{type(error).__name__}: {error}"})
        with contextlib.suppress(Error):  # This rank has its own failure to report.
            ranks.all_gather(failure)
        raise
    answers = [json.loads(answer or "{}") for answer in ranks.all_gather(mine)]
    for rank, answer in enumerate(answers):
        if "failure" in answer:
            raise UnavailableError(f"{ranks.name(rank)} could not {job}: {answer['failure']}")
    messages[:] = [answer.get("value") for answer in answers]
