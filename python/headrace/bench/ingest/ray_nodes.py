"""The Ray cluster of an ingest arm: the user's, one private node, or several on this machine."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from headrace.bench import _internals, ray_cluster
from headrace.bench.driver import Setup

CPU_NODES = 2
OBJECT_STORE_BYTES = 1 << 30

SETTINGS = {
    # Ray would otherwise lose the CPU time of the workers that end.
    "kill_child_processes_on_worker_exit_with_raylet_subreaper": True,
    "process_group_cleanup_enabled": False,
    # Between its runs an arm is idle, and new workers would have to import torch again.
    "kill_idle_workers_interval_ms": 0,
}


def trainer_resources(setup: Setup) -> dict[str, float]:
    """In a mixed cluster the training nodes offer GPUs and no CPU, so no task decodes there."""
    return {"CPU": 1} if setup.params["nodes"] == "uniform" else {"CPU": 0, "GPU": 1}


def autoscaler_config(setup: Setup, port: int, cpu_node: dict[str, int]) -> str:
    """For Ray's own autoscaler, whose "fake" provider starts real nodes on this machine."""
    head = {"resources": {"CPU": 0, "GPU": setup.world_size}, "node_config": {}, "max_workers": 0}
    decoder = {"resources": cpu_node, "node_config": {}, "min_workers": 0, "max_workers": CPU_NODES}
    config = {
        "cluster_name": "headrace",
        "max_workers": CPU_NODES,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "fake_multinode",
            "gcs_address": f"127.0.0.1:{port}",
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        # `ray up` would fill these in.
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "worker_setup_commands": [],
        "worker_start_ray_commands": [],
        "head_node_type": "ray.head.default",
        "available_node_types": {"ray.head.default": head, "decoder": decoder},
    }
    path = Path(setup.workdir, "autoscaler.json")
    path.write_text(json.dumps(config))
    return str(path)


def start_nodes(setup: Setup) -> Any:
    """A training node with mock GPUs, and CPU-only nodes that are there or come on demand."""
    from ray.cluster_utils import Cluster

    ray_cluster.keep_on_loopback()
    cpus = max(1, len(os.sched_getaffinity(0)) // CPU_NODES)
    node: dict[str, Any] = {"object_store_memory": OBJECT_STORE_BYTES}
    head = node | {"num_cpus": 0, "num_gpus": setup.world_size, "include_dashboard": False}
    head |= _internals.ray_settings(SETTINGS)
    # The cluster leaves its address under RAY_TMPDIR, where the user's next `ray.init` would look.
    head["temp_dir"] = _internals.ray_temp_dir()
    os.environ["RAY_TMPDIR"] = setup.workdir
    Path(_internals.ray_temp_dir()).mkdir(exist_ok=True)
    if setup.params["nodes"] == "autoscaling":
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        os.environ.update(RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1")
        head |= {
            "gcs_server_port": port,
            "autoscaling_config": autoscaler_config(setup, port, node | {"CPU": cpus}),
            "env_vars": {
                "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _internals.ray_fake_head_node_id(),
                "RAY_CLOUD_INSTANCE_ID": _internals.ray_fake_head_node_id(),
            },
        }
    cluster = Cluster(initialize_head=True, head_node_args=head)
    for _ in range(CPU_NODES if setup.params["nodes"] == "mixed" else 0):
        cluster.add_node(num_cpus=cpus, **node)
    return cluster


@contextmanager
def connected(setup: Setup, waiting_cpus: int) -> Iterator[None]:
    """A private node has `waiting_cpus` logical CPUs beyond its cores and the ranks' own."""
    nodes = None
    if ray_cluster.address() or setup.params["nodes"] == "uniform":
        ray_cluster.connect(setup.world_size + waiting_cpus, **_internals.ray_settings(SETTINGS))
    else:
        nodes = start_nodes(setup)
        ray.init(nodes.address, log_to_driver=False)
    try:
        yield
    finally:
        ray.shutdown()
        if nodes is not None:
            nodes.shutdown()
