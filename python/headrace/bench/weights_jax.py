"""The arms of the weights benchmark that load into JAX. Each rank is a process with one device."""

import hashlib
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import headrace.jax as hrj
from headrace.bench import clients
from headrace.bench.driver import Driver, Message, Setup, Unsupported


def named_sharding(entry: Message) -> NamedSharding:
    """From the "sharding" of a tensor in a spec file. Ranks fill the mesh in row-major order."""
    devices = np.array(sorted(jax.devices(), key=lambda device: device.process_index))
    mesh = Mesh(devices.reshape(entry["mesh"]["shape"]), entry["mesh"]["axes"])
    cuts = (tuple(axes) if isinstance(axes, list) else axes for axes in entry["spec"])
    return NamedSharding(mesh, PartitionSpec(*cuts))


class JaxDriver(Driver):
    """Reports what the loader says by `jax.monitoring`, in scalars that start with `prefix`."""

    prefix = ""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.params["device"] != "cpu":
            raise Unsupported("this arm runs on CPU devices only")
        if "dtype" in setup.params:
            raise Unsupported("this arm loads tensors in their stored dtype only")
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 1)
        jax.config.update("jax_enable_x64", True)
        # The preemption service would keep the workers alive after Ctrl-C.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(
            setup.coordinator,
            setup.world_size,
            setup.rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=setup.coordinator if setup.real_hosts == 1 else None,
        )
        self.spec: dict[str, Message] = setup.message["spec"]
        self.shardings = {
            name: named_sharding(each["sharding"]) for name, each in self.spec.items()
        }
        self.arrays: dict[str, jax.Array] = {}
        self.scalars: dict[str, float] = {}
        jax.monitoring.register_scalar_listener(self.listen)

    def listen(self, event: str, value: float, **_: str | int) -> None:
        if event.startswith(self.prefix):
            self.scalars[event.removeprefix(self.prefix)] = value

    def load(self) -> dict[str, jax.Array]:
        raise NotImplementedError

    def run(self) -> Message:
        self.scalars = {}
        self.arrays = jax.block_until_ready(self.load())
        storage_reads = self.scalars.pop("storage_reads", None)
        return {**self.scalars, "metrics": {"storage_reads": storage_reads}}

    def verify(self) -> Message:
        def sha256(array: jax.Array) -> str:
            shard = np.asarray(array.addressable_data(0))
            return hashlib.sha256(shard.reshape(-1).view(np.uint8).data).hexdigest()

        return {"digests": {name: sha256(array) for name, array in self.arrays.items()}}

    def release(self) -> None:
        for array in self.arrays.values():
            array.delete()
        self.arrays = {}


class HeadraceJax(JaxDriver):
    packages = ("jax",)
    prefix = "/jax/headrace/read/"

    def load(self) -> dict[str, jax.Array]:
        setup = self.setup
        return hrj.load(
            setup.url,
            self.shardings,
            share=setup.params["share"],
            ranks_per_host=setup.params["ranks_per_host"],
            storage_options=setup.storage_options,
            **setup.load_settings(),
        )


class Orbax(JaxDriver):
    packages = ("jax", "orbax-checkpoint")
    prefix = "/jax/orbax/read/safetensors/"

    def __init__(self, setup: Setup) -> None:
        clients.export_storage_options(setup)
        import fsspec
        import orbax.checkpoint.experimental.v1 as ocp

        super().__init__(setup)
        scheme = clients.split_url(setup.url)[0]
        if scheme not in ("", "s3", "gs"):
            raise Unsupported(f"this arm reads local files, s3:// and gs://, not {scheme}://")
        # Orbax opens buckets through fsspec, whose read-ahead would add 50 MiB to each header.
        fsspec.config.conf["s3"] = {"default_cache_type": "none", **clients.fsspec_options(setup)}
        fsspec.config.conf["gcs"] = clients.fsspec_options(setup)
        self.ocp: Any = ocp
        self.abstract = {
            name: jax.ShapeDtypeStruct(
                each["shape"], jax.numpy.dtype(each["dtype"]), sharding=self.shardings[name]
            )
            for name, each in self.spec.items()
        }

    def load(self) -> dict[str, jax.Array]:
        context = self.ocp.Context()
        context.checkpoint_layout = "safetensors"
        with context:
            return self.ocp.load(self.setup.url, self.abstract)
