"""`launcher: ray`: an actor for each rank, in a placement group with a bundle for each host."""

from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import headrace
from headrace.bench import ray_cluster
from headrace.bench.driver import Message
from headrace.bench.relay import Agent


class RankActor(Agent):
    def locate(self) -> Message:
        node = ray.get_runtime_context().get_node_id()
        return {"node": node, "address": ray.util.get_node_ip_address()}


def gather(calls: list[Any]) -> list[Any]:
    try:
        return ray.get(calls)
    except ray.exceptions.RayActorError as error:
        # Ray's message ends with the cause, after a traceback or a list of identifiers.
        cause = str(error).strip().splitlines()[-1]
        raise headrace.UnavailableError(f"a rank's actor failed: {cause}") from None


class RayRelay:
    def __init__(self) -> None:
        self.group: PlacementGroup | None = None
        self.actors: list[Any] = []

    def open(self, ranks: int) -> Message:
        ray_cluster.connect(ranks)
        return {"nodes": ray_cluster.node_resources()}

    def place(self, hosts: list[int], gpu: bool, program: str) -> Message:
        """`hosts` holds the number of ranks on each."""
        if self.group is not None:
            remove_placement_group(self.group)
        bundles: list[dict[str, float]] = [
            {"CPU": size, "GPU": size} if gpu else {"CPU": size} for size in hosts
        ]
        self.group = ray_cluster.place(bundles, "STRICT_SPREAD")
        actor: Any = ray.remote(num_cpus=1, num_gpus=int(gpu))(RankActor)
        self.actors = [
            actor.options(
                scheduling_strategy=PlacementGroupSchedulingStrategy(self.group, host)
            ).remote(program)
            for host, size in enumerate(hosts)
            for _ in range(size)
        ]
        return {"agents": gather([each.locate.remote() for each in self.actors])}

    def exchange(self, requests: list[tuple[int, Message]]) -> Message:
        replies = gather([self.actors[agent].ask.remote(request) for agent, request in requests])
        return {"replies": [(agent, replies[i]) for i, (agent, _) in enumerate(requests)]}

    def close(self) -> Message:
        ray.shutdown()
        return {}
