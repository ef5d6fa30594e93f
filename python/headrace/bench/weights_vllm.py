"""Drivers for the weights benchmark that end with a model of vLLM."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from headrace.bench import clients, streamer, vllm_on_cpu
from headrace.bench.driver import Message, Setup, Unsupported
from headrace.bench.weights import Download, WeightsDriver
from headrace.vllm import register
from headrace.vllm._files import mirror
from headrace.vllm._loader import SECRETS


def stored_names(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """This rank's part of each stored tensor, with layers such as qkv_proj taken apart again."""
    fused = getattr(model, "packed_modules_mapping", {})
    for name, parameter in model.named_parameters(remove_duplicate=False):
        path, _, kind = name.rpartition(".")
        parent, _, layer = path.rpartition(".")
        if layer not in fused or kind not in ("weight", "bias"):
            yield name, parameter.data
            continue
        parts = parameter.data.split(model.get_submodule(path).output_partition_sizes)
        for stored, part in zip(fused[layer], parts, strict=False):
            yield f"{parent}.{stored}.{kind}", part


class VllmDriver(WeightsDriver):
    """`run` has a loader of vLLM fill a model that was built beforehand, with untouched memory."""

    packages: tuple[str, ...] = ("torch", "vllm")

    def __init__(self, setup: Setup) -> None:
        if setup.params["device"] != "cpu":
            raise Unsupported("this arm builds vLLM's models on the CPU only")
        if "config.json" not in map(posixpath.basename, setup.message["other_files"]):
            raise Unsupported("the source is not a folder with a config.json")
        super().__init__(setup)
        register()
        small_files = mirror(setup.url, Path(setup.workdir), {}, setup.storage_options)
        self.config = vllm_on_cpu.make_config(
            small_files,
            dtype=setup.params.get("dtype", "auto"),
            tensor_parallel_size=setup.world_size,
            use_tqdm_on_load=False,
            **self.engine_arguments(),
        )
        vllm_on_cpu.form_groups(self.config)
        self.model: Any = None
        self.expect_the_cases_slices()

    def engine_arguments(self) -> dict[str, Any]:
        """Those that choose the loader and tell it where the weights are."""
        return {}

    def expect_the_cases_slices(self) -> None:
        held = dict(stored_names(vllm_on_cpu.empty_model(self.config)))
        for name, cut in self.slices.items():
            if name not in held or list(held[name].shape) != [s.stop - s.start for s in cut]:
                raise Unsupported(
                    f"vLLM does not hold {name} as this sharding does; use `sharding: tp` and a "
                    "Llama-shaped model"
                )

    def prepare(self, message: Message) -> None:
        self.model = vllm_on_cpu.empty_model(self.config)

    def run(self) -> Message:
        vllm_on_cpu.fill(self.model, self.config)
        return {}

    def verify(self) -> Message:
        self.tensors = dict(stored_names(self.model))
        return super().verify()

    def release(self) -> None:
        self.model = None
        vllm_on_cpu.forget_model(self.config)
        super().release()


class HeadraceVllm(VllmDriver):
    def engine_arguments(self) -> dict[str, Any]:
        setup = self.setup
        clients.export_storage_options(setup)
        public = setup.storage_options.keys() - SECRETS - {"access_key_id"}
        settings = {
            "storage_options": {name: setup.storage_options[name] for name in public},
            "share": setup.params["share"],
            "ranks_per_host": setup.params["ranks_per_host"],
            **setup.load_settings(),
        }
        return {
            "model_weights": setup.url,
            "load_format": "headrace",
            "model_loader_extra_config": settings,
        }


class StreamerVllm(VllmDriver):
    packages = ("torch", "vllm", "runai-model-streamer", "runai-model-streamer-s3")

    def __init__(self, setup: Setup) -> None:
        streamer.configure(setup)
        super().__init__(setup)

    def engine_arguments(self) -> dict[str, Any]:
        return {
            "model_weights": self.setup.url,
            "load_format": "runai_streamer",
            "model_loader_extra_config": {"distributed": self.setup.params["share"]},
        }


class StockVllm(VllmDriver, Download):
    """Downloads the weights to a RAM disk once for each host, for vLLM's default loader."""

    packages = ("torch", "vllm", "safetensors", "boto3", "gcsfs")

    def run(self) -> Message:
        paths = self.download() if self.scheme else self.keys
        self.config.model_config.model = os.path.dirname(paths[0])
        return super().run()
