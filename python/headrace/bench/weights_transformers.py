"""Drivers for the weights benchmark that end with a model of transformers."""

import os
import posixpath
from typing import Any

import torch.distributed as dist
import transformers
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig

import headrace.torch as hrt
from headrace.bench.driver import Message, Setup, Unsupported
from headrace.bench.weights import Download, WeightsDriver
from headrace.torch._pretrained.internals import to_stored_layout

PARALLEL_SIZES = {"replicated": None, "fsdp": "fsdp_size", "tp": "tp_size"}


class TransformersDriver(WeightsDriver):
    """`run` sets `model`, which transformers shards by its own plan."""

    def __init__(self, setup: Setup) -> None:
        if setup.params["sharding"] not in PARALLEL_SIZES:
            raise Unsupported(f"transformers shards only as {', '.join(PARALLEL_SIZES)}")
        if "config.json" not in map(posixpath.basename, setup.message["other_files"]):
            raise Unsupported("the source is not a folder with a config.json")
        super().__init__(setup)
        transformers.logging.disable_progress_bar()
        # Whatever from_pretrained caches goes away with the case.
        os.environ["HEADRACE_CACHE"] = setup.workdir
        config = hrt.from_pretrained(
            transformers.AutoConfig, setup.url, storage_options=setup.storage_options
        )
        self.model_class = getattr(transformers, config.architectures[0])
        self.model: Any = None

    def placement(self) -> dict[str, Any]:
        """The arguments of `from_pretrained` that say where the tensors go."""
        size = PARALLEL_SIZES[self.setup.params["sharding"]]
        if size and self.setup.world_size > 1:
            return {"distributed_config": DistributedConfig(**{size: self.setup.world_size})}
        return {"device_map": self.device} if self.device.type == "cuda" else {}

    def verify(self) -> Message:
        """Joins the shards of all ranks, and cuts the harness's slices out of them."""
        state = self.model.state_dict().items()
        whole = {n: each.full_tensor() if isinstance(each, DTensor) else each for n, each in state}
        stored, prefix = to_stored_layout(self.model, whole), f"{self.model.base_model_prefix}."
        stored = {name.removeprefix(prefix): tensor for name, tensor in stored.items()} | stored
        self.tensors = {n: stored[n][cut] for n, cut in self.slices.items() if n in stored}
        return super().verify()

    def release(self) -> None:
        self.model = None
        super().release()


class HeadraceTransformers(TransformersDriver):
    packages = ("torch", "transformers")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.group = dist.group.WORLD if setup.params["share"] else dist.new_subgroups(1)[0]

    def prepare(self, message: Message) -> None:
        """Each run fetches the configuration again, as its peer does."""
        os.environ["HEADRACE_CACHE"] = os.path.join(self.setup.workdir, message["token"])

    def run(self) -> Message:
        setup = self.setup
        self.model = hrt.from_pretrained(
            self.model_class,
            setup.url,
            group=self.group,
            ranks_per_host=setup.params["ranks_per_host"],
            storage_options=setup.storage_options,
            dtype=self.dtype or "auto",
            **self.placement(),
            **setup.load_settings(),
        )
        self.hold({})
        return {}


class StockTransformers(TransformersDriver, Download):
    """Downloads the folder to a RAM disk once for each host, and loads that."""

    packages = ("torch", "transformers", "safetensors", "boto3", "gcsfs")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        others = setup.message["other_files"]
        [config] = (key for key in others if posixpath.basename(key) == "config.json")
        self.prefix = config.removesuffix("config.json")
        self.keys += others

    def path_of(self, key: str) -> str:
        return os.path.join(self.folder, key.removeprefix(self.prefix))

    def run(self) -> Message:
        if self.scheme:
            self.download()
        folder = self.folder if self.scheme else self.prefix
        self.model = self.model_class.from_pretrained(
            folder, dtype=self.dtype or "auto", **self.placement()
        )
        self.hold({})
        return {}
