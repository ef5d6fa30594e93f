"""The Ray that benchmarks run on: the cluster at RAY_ADDRESS, or a private one on this machine."""

import logging
import os
import socket
from collections import Counter
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

import headrace
from headrace.bench import _internals

CONNECT_SECONDS = 10
PLACEMENT_SECONDS = 45
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1", "[::1]")


def address() -> str | None:
    """Of the user's cluster; None if `connect` starts a private Ray."""
    given = os.environ.get("RAY_ADDRESS", "").strip()
    return None if given in ("", "local") else given


def check_reachable(cluster: str) -> None:
    """Ray itself retries a wrong address for many minutes."""
    host, _, port = cluster.removeprefix("ray://").rpartition(":")
    if cluster == "auto":
        return
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, ValueError, OverflowError) as error:
        raise headrace.UsageError(
            f"no Ray cluster answers at RAY_ADDRESS={cluster} ({error}); give the head node's "
            "HOST:PORT, or unset it to run on this machine"
        ) from None


def listens_only_on_loopback(cluster: str) -> bool:
    if cluster.rpartition(":")[0] not in LOOPBACK_HOSTS:
        return False
    nodes = _internals.ray_node_addresses(cluster, CONNECT_SECONDS)
    return all(node in LOOPBACK_HOSTS for node in nodes)


def keep_on_loopback() -> None:
    """Makes this process and the Ray nodes that it starts use 127.0.0.1 and report nothing."""
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    _internals.disable_ray_clusters()


def connect(reserved_cpus: int = 0, **local_settings: Any) -> None:
    """Joins the user's cluster, or starts a private Ray; `ray.shutdown()` undoes either.

    A private Ray gets `reserved_cpus` logical CPUs for the ranks' actors and one for each core for
    tasks, and `local_settings` go to its `ray.init`. Its processes are children of the caller.
    """
    settings: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if cluster := address():
        check_reachable(cluster)
        # Ray would swap 127.0.0.1 for the machine's network address, and retry that for minutes.
        if listens_only_on_loopback(cluster):
            keep_on_loopback()
    else:
        keep_on_loopback()
        cpus = reserved_cpus + len(os.sched_getaffinity(0))
        settings |= {"num_cpus": cpus, "include_dashboard": False} | local_settings
    ray.init(cluster or "local", **settings)


def describe(resources: list[dict[str, float]]) -> str:
    """Such as "2 x (4 CPU, 1 GPU)"."""
    shapes = Counter(
        ", ".join(f"{each[name]:g} {name}" for name in ("CPU", "GPU") if name in each) or "no CPU"
        for each in resources
    )
    return " and ".join(f"{count} x ({shape})" for shape, count in shapes.items())


def node_resources() -> list[dict[str, float]]:
    """What each live node has in all."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def place(bundles: list[dict[str, float]], strategy: str = "PACK") -> PlacementGroup:
    """Reserves `bundles`, or fails within a minute. An autoscaler has that long to add nodes."""
    group = placement_group(bundles, strategy)
    if not group.wait(PLACEMENT_SECONDS):
        remove_placement_group(group)
        raise headrace.UnavailableError(
            f"Ray could not place {describe(bundles)} within {PLACEMENT_SECONDS} s. Its nodes are "
            f"{describe(node_resources())}, with {ray.available_resources().get('CPU', 0):g} CPU "
            "free; add nodes, stop other jobs, or lower `ranks`"
        )
    return group
