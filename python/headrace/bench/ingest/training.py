"""The `resnet50` consumer: real training steps, then validation."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

import torch
import torch.distributed as dist
import torchvision
from torch.nn.parallel import DistributedDataParallel

import headrace
from headrace.bench import ranks
from headrace.bench.driver import Setup
from headrace.bench.ingest.driver import Batch, Consumer


class Training(Consumer):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        name = setup.params["model"]
        if name not in torchvision.models.list_models(torchvision.models):
            raise headrace.UsageError(
                f"torchvision has no classifier '{name}'; try resnet50, resnet18 or squeezenet1_1"
            )
        if not dist.is_initialized():
            ranks.join_process_group(setup)
        self.device = torch.device("cpu")
        if torch.cuda.is_available():
            self.device = torch.device("cuda", setup.local_rank % torch.cuda.device_count())
        torch.manual_seed(setup.params["seed"])
        classes = setup.message["class_count"]
        self.module = torchvision.models.get_model(name, num_classes=classes).to(self.device)
        self.model = DistributedDataParallel(self.module) if setup.world_size > 1 else self.module
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)

    @contextmanager
    def epoch(self) -> Iterator[None]:
        self.model.train()
        # Not every loader gives the ranks equal steps.
        with self.model.join() if self.model is not self.module else nullcontext():
            yield

    def on_device(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.as_tensor(batch.labels).to(self.device, torch.int64)
        images = batch.images[0] if isinstance(batch.images, list) else batch.images
        return torch.as_tensor(images).to(self.device), labels

    def step(self, batch: Batch) -> None:
        images, labels = self.on_device(batch)
        if len(labels) == 1:  # Batch normalisation may need two rows.
            images, labels = images.repeat(2, 1, 1, 1), labels.repeat(2)
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.model(images), labels, ignore_index=-1)
        loss.backward()
        self.optimizer.step()
        loss.item()  # Waits for the device.

    def validate(self, batches: Callable[[], Iterable[Batch]]) -> dict[str, float]:
        steps = self.setup.params["validation_steps"]
        if steps == 0:
            return {}
        self.module.eval()
        start = time.monotonic()
        with torch.no_grad():
            for batch in itertools.islice(batches(), steps):
                images, labels = self.on_device(batch)
                torch.nn.functional.cross_entropy(
                    self.module(images), labels, ignore_index=-1
                ).item()
        return {"validation_seconds": time.monotonic() - start}
