"""Times loads, saves and image batches on one device, beside stock libraries and a bare copy.

The arms of a table take turns after one warm-up, and every run is checked once its clock stops.
"""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import headrace as hr
import headrace.torch as hrt

State = dict[str, torch.Tensor]
Arms = Mapping[str, Callable[[], Any]]
# A place's name, its URL and its storage options.
Places = list[tuple[str, str, dict[str, str]]]

BATCH_SIZE = 256
COPY_BYTES = 256 << 20


@contextlib.contextmanager
def served(root: Path, profile: str) -> Iterator[dict[str, str]]:
    command = ["headrace", "serve", str(root), "--port", "0", "--profile", profile]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        assert server.stdout is not None
        try:
            yield {"endpoint_url": server.stdout.readline().strip(), "anonymous": "true"}
        finally:
            server.terminate()


def prepare(*arguments: object) -> None:
    subprocess.run(["headrace", "prepare", *map(str, arguments)], check=True, capture_output=True)


def check_same(got: State, want: State) -> None:
    assert got.keys() == want.keys()
    for name, tensor in want.items():
        assert torch.equal(got[name].view(torch.uint8), tensor.view(torch.uint8)), name


class Benchmark:
    def __init__(self, device: torch.device, repeats: int, bucket: Path, places: Places) -> None:
        self._device, self._repeats, self._bucket, self._places = device, repeats, bucket, places

    def _table(
        self, title: str, arms: Arms, check: Callable[[Any], None], rate: Callable[[float], str]
    ) -> None:
        """An arm returns what `check` takes, or None if it has no result."""
        times: dict[str, list[float]] = {name: [] for name in arms}
        for _ in range(1 + self._repeats):
            for name, run in arms.items():
                began = time.perf_counter()
                result = run()
                torch.get_device_module(self._device).synchronize()
                times[name].append(time.perf_counter() - began)
                if result is not None:
                    check(result)
                del result
        print(f"\n{title}")
        for name, (_, *runs) in times.items():
            median = statistics.median(runs)
            spread = (max(runs) - min(runs)) / 2 / median
            print(f"  {name:<34}{median:7.2f} s  +-{spread:<4.0%} {rate(median)}", flush=True)

    def _bare_copy(self, size: int, to_device: bool) -> Callable[[], None]:
        host = torch.empty(COPY_BYTES, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        device = torch.empty_like(host, device=self._device)
        source, target = (host, device) if to_device else (device, host)

        def copy() -> None:
            for rest in range(size, 0, -COPY_BYTES):
                target[:rest].copy_(source[:rest], non_blocking=True)

        return copy

    def _read_with_safetensors(self, files: Iterable[Path]) -> State:
        state: State = {}
        for file in files:
            state |= safetensors.torch.load_file(file, device=str(self._device))
        return state

    def loads(self) -> State:
        files = sorted(self._bucket.glob("model/*.safetensors"))
        state = self._read_with_safetensors(files)
        size = sum(tensor.nbytes for tensor in state.values())
        arms: dict[str, Callable[[], Any]] = {
            "bare pinned copy": self._bare_copy(size, to_device=True),
            "safetensors, local files": partial(self._read_with_safetensors, files),
        }
        for place, url, options in self._places:
            arms[f"headrace, {place}"] = partial(
                hrt.load, f"{url}/model/", self._device, storage_options=options
            )
        self._table(
            f"Load {size / 1e9:.2f} GB",
            arms,
            partial(check_same, want=state),
            lambda seconds: f"{size / 1e9 / seconds:6.2f} GB/s",
        )
        return state

    def saves(self, state: State) -> None:
        size = sum(tensor.nbytes for tensor in state.values())
        file = self._bucket / "saved.safetensors"

        def save_with_safetensors() -> Path:
            safetensors.torch.save_file(state, file)
            return file

        def save(url: str, options: dict[str, str]) -> Path:
            hrt.save(state, f"{url}/{file.name}", storage_options=options, sync=False)
            return file

        def check(saved: Path) -> None:
            check_same(self._read_with_safetensors([saved]), state)
            saved.unlink()

        arms: dict[str, Callable[[], Any]] = {
            "bare pinned copy": self._bare_copy(size, to_device=False),
            "safetensors, local files": save_with_safetensors,
        }
        for place, url, options in self._places:
            arms[f"headrace, {place}"] = partial(save, url, options)
        title = f"Save {size / 1e9:.2f} GB as one file"
        self._table(title, arms, check, lambda seconds: f"{size / 1e9 / seconds:6.2f} GB/s")

    def images(self) -> None:
        ours = hr.TrainTransform()
        steps = [
            transforms.RandomResizedCrop(224, ours.scale, ours.ratio),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(ours.mean, ours.std),
        ]
        folder = datasets.ImageFolder(self._bucket / "images", transforms.Compose(steps))
        stock = DataLoader(
            folder,
            BATCH_SIZE,
            shuffle=True,
            num_workers=torch.get_num_threads(),
            pin_memory=self._device.type == "cuda",
            persistent_workers=True,
        )

        def stock_epoch() -> list[torch.Tensor]:
            moved = ([part.to(self._device, non_blocking=True) for part in pair] for pair in stock)
            return [labels for _, labels in moved]

        def epoch(loader: hr.ImageLoader) -> list[torch.Tensor]:
            return [batch.labels for batch in loader]

        def check(labels: list[torch.Tensor]) -> None:
            assert sorted(torch.cat(labels).tolist()) == folder.targets

        arms: dict[str, Callable[[], Any]] = {"DataLoader, local files": stock_epoch}
        for place, url, options in self._places:
            loader = hr.ImageLoader(
                f"{url}/images/", BATCH_SIZE, ours, device=self._device, storage_options=options
            )
            arms[f"headrace, {place}"] = partial(epoch, loader)
        title = f"An epoch of {len(folder):,} images"
        self._table(title, arms, check, lambda seconds: f"{len(folder) / seconds:6,.0f} images/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--model", default="model:llama3-8b", help="a source for headrace prepare")
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--images", help="class folders of real images; generated if not given")
    parser.add_argument("--count", type=int, default=16_384, help="images in an epoch")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["loads", "tensors", "images"])
    parser.add_argument("--scratch", default="/dev/shm", help="holds twice the model")
    args = parser.parse_args()

    device = torch.device(args.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    print(f"On {name}, with {torch.get_num_threads()} cores and torch {torch.__version__}.")
    print(f"Medians of {args.repeats} runs. The stores are the built-in one, not a real cloud.")
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=args.scratch)))
        bucket = root / "bucket"
        places: Places = [("local files", str(bucket), {})] + [
            (f"{profile} profile", "s3://bucket", stack.enter_context(served(root, profile)))
            for profile in ("loopback", "s3")
        ]
        benchmark = Benchmark(device, args.repeats, bucket, places)
        if args.only != "images":
            prepare(args.model, bucket / "model", "--layers", args.layers)
            state = benchmark.loads()
            if args.only != "loads":
                benchmark.saves(state)
        if args.only in (None, "images"):
            source = args.images or f"images:{args.count}"
            prepare(source, bucket / "images", *(["--count", args.count] if args.images else []))
            benchmark.images()


if __name__ == "__main__":
    main()
