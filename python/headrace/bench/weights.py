"""Drivers for the weights benchmark."""

import os
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.distributed as dist

import headrace.torch as hrt
from headrace.bench import clients, ranks
from headrace.bench.driver import Driver, Message, Setup

Slices = dict[str, tuple[slice, ...]]


class WeightsDriver(Driver):
    """`run` fills `tensors` with this rank's `slices`."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.slices: Slices = {
            name: tuple(slice(*bounds) for bounds in ranges)
            for name, ranges in setup.message["slices"].items()
        }
        self.tensors: Mapping[str, Any] = {}
        self.device = ranks.choose_device(setup)
        self.dtype = getattr(torch, setup.params["dtype"]) if "dtype" in setup.params else None
        ranks.join_process_group(setup)

    def held_as(self, stored: torch.Tensor) -> torch.dtype:
        return self.dtype if self.dtype and stored.is_floating_point() else stored.dtype

    def copy_of(self, view: torch.Tensor) -> torch.Tensor:
        layout = torch.contiguous_format
        return view.to(self.device, self.held_as(view), copy=True, memory_format=layout)

    def hold(self, tensors: Mapping[str, Any]) -> None:
        """Ends a run, once the copies to the device have."""
        self.tensors = tensors
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def verify(self) -> Message:
        tensors = self.tensors.items()
        return {"digests": {name: ranks.sha256(torch.as_tensor(each)) for name, each in tensors}}

    def release(self) -> None:
        self.tensors = {}
        torch.cuda.empty_cache()


class FunctionDriver(WeightsDriver):
    """The user's `load(url, slices)`, which returns a tensor or array for each name."""

    def __init__(self, setup: Setup, load: Callable[[str, Slices], Mapping[str, Any]]) -> None:
        super().__init__(setup)
        self.load = load

    def run(self) -> Message:
        tensors = self.load(self.setup.url, self.slices)
        if self.dtype:
            loaded = {name: torch.as_tensor(each) for name, each in tensors.items()}
            tensors = {name: each.to(self.held_as(each)) for name, each in loaded.items()}
        self.hold(tensors)
        return {}


class HeadraceTorch(WeightsDriver):
    packages = ("torch",)

    def run(self) -> Message:
        setup = self.setup
        stats = hrt.LoadStats()
        tensors = hrt.load(
            setup.url,
            self.device,
            dtype=self.dtype,
            keys=list(self.slices),
            slices=self.slices,
            flat=True,
            group=dist.group.WORLD if setup.params["share"] else None,
            ranks_per_host=setup.params["ranks_per_host"],
            storage_options=setup.storage_options,
            stats=stats,
            **setup.load_settings(),
        )
        self.hold(tensors)
        return ranks.report_of(stats)


class Download(WeightsDriver):
    """Downloads the files to a RAM disk once for each host, then copies slices out of them."""

    packages: tuple[str, ...] = ("torch", "safetensors", "boto3", "gcsfs")
    CONNECTIONS = 16

    def __init__(self, setup: Setup) -> None:
        from safetensors import safe_open

        super().__init__(setup)
        self.safe_open: Any = safe_open
        self.scheme, self.bucket, _ = clients.split_url(setup.url)
        self.keys = [file["key"] for file in setup.message["files"]]
        self.folder = f"/dev/shm/headrace-{os.path.basename(setup.workdir)}-{setup.host}"
        if self.scheme == "s3":
            self.s3 = clients.s3_client(setup, self.CONNECTIONS)
        elif self.scheme:
            self.files = clients.filesystem(setup)

    def fetch(self, key: str, path: str) -> None:
        if self.scheme != "s3":
            self.files.get_file(f"{self.scheme}://{self.bucket}/{key}", path)
            return
        from boto3.s3.transfer import TransferConfig

        config = TransferConfig(
            multipart_chunksize=16 << 20,
            io_chunksize=1 << 20,
            max_concurrency=max(4, self.CONNECTIONS // len(self.keys)),
        )
        self.s3.download_file(self.bucket, key, path, Config=config)

    def path_of(self, key: str) -> str:
        return f"{self.folder}/{self.keys.index(key)}.safetensors"

    def download(self) -> list[str]:
        """The ranks of a host divide the files among them."""
        paths = [self.path_of(key) for key in self.keys]
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        mine = slice(self.setup.local_rank, None, self.setup.local_size)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.fetch, self.keys[mine], paths[mine]))
        dist.barrier()
        return paths

    def run(self) -> Message:
        tensors = {}
        for path in self.download() if self.scheme else self.keys:
            with self.safe_open(path, framework="pt") as file:
                for name in self.slices.keys() & set(file.keys()):
                    cut = self.slices[name]
                    view = file.get_slice(name)[cut] if cut else file.get_tensor(name)
                    # A slice is still part of the mapped file.
                    tensors[name] = self.copy_of(view)
        self.hold(tensors)
        return {}

    def release(self) -> None:
        super().release()
        self.close()

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
