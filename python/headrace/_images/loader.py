"""The image loader."""

import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import _core
from headrace._errors import UsageError
from headrace._images.dataset import ImageDataset, as_text, list_images
from headrace._images.transforms import TrainTransform, Transform, checking_types, native_transform
from headrace._open import StorageOptions

_STATE_NUMBERS = ("seed", "shuffle", "epoch", "position", "world_size", "shuffle_window")


@dataclass
class Batch:
    """Arrays that the caller owns, each with a row for every sample."""

    images: Any
    labels: Any
    indices: Any
    """The samples' places in the dataset."""
    valid: Any
    """False for a row that only pads this rank to the others' length."""
    replaced: Any
    """True where the row holds a stand-in for a bad sample."""

    def __len__(self) -> int:
        return len(self.indices)


def _from_environment(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"the environment variable {name} is {text!r}, not a number") from None


def _cores_for_each_rank() -> int:
    ranks = max(_from_environment("LOCAL_WORLD_SIZE", 1), 1)
    return max(len(os.sched_getaffinity(0)) // ranks, 1)


class ImageLoader:
    """Fetches, decodes and batches one rank's share of a dataset; each iteration is an epoch.

    `source` is an `ImageDataset` or anything that `list_images` takes. `rank` and `world_size`
    default to torchrun's. Order and augmentation depend only on seed, epoch and sample index.
    Batches hold NumPy arrays or, given a `device` ("cpu" or "cuda"), torch tensors there.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int = 32,
        transform: Transform = TrainTransform(),  # noqa: B008
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        threads: int | None = None,
        on_error: str = "raise",
        *,
        device: Any = None,
        max_errors: int = 100,
        memory_budget: int = 512 << 20,
        max_in_flight: int = 512,
        shuffle_window: int = 64 << 20,
        storage_options: StorageOptions | None = None,
        limit: int | None = None,
    ) -> None:
        if on_error not in ("raise", "replace"):
            raise UsageError(f"on_error is {on_error!r}; choose from 'raise', 'replace'")
        if world_size is None:
            world_size = _from_environment("WORLD_SIZE", 1)
        if rank is None and world_size != 1:
            if not os.environ.get("RANK"):
                raise UsageError(f"world_size is {world_size} but there is no RANK; pass rank")
            rank = _from_environment("RANK", 0)
        native = native_transform(transform)
        self._image_bytes = native.image_bytes
        self._to_tensors = None
        if device is not None:
            from headrace._images.device import TensorMaker

            self._to_tensors = TensorMaker(device, transform.dtype, transform.shape)
        if not isinstance(source, ImageDataset):
            source = list_images(source, storage_options=storage_options, limit=limit)
        elif storage_options is not None or limit is not None:
            raise UsageError("the dataset is listed already; pass storage_options and limit there")

        self.dataset: ImageDataset = source
        self.transform = transform
        settings: dict[str, Any] = {
            "batch_size": batch_size,
            "shuffle": bool(shuffle),
            "seed": seed,
            "rank": rank or 0,
            "world_size": world_size,
            "drop_last": bool(drop_last),
            "threads": threads or _cores_for_each_rank(),
            "max_errors": max_errors,
            "memory_budget": memory_budget,
            "max_in_flight": max_in_flight,
            "shuffle_window": shuffle_window,
        }
        with checking_types("ImageLoader", settings):
            self._native = _core.Loader(
                source._native, transform=native, replace=on_error == "replace", **settings
            )
        self._iteration: object = None
        # Threads that read Parquet call into Python, so they must end before it does.
        weakref.finalize(self, self._native.stop)

    @property
    def classes(self) -> list[str]:
        return self.dataset.classes

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to."""
        return self._native.state().epoch

    @property
    def errors(self) -> list[str]:
        """Why samples were replaced: the first hundred messages."""
        return [as_text(message) for message in self._native.errors()]

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same number on every rank."""
        return self._native.steps_per_epoch()

    def __iter__(self) -> Iterator[Batch]:
        """Starts the next epoch, or the rest of a restored one."""
        self._iteration = object()
        self._native.start_epoch()
        return self._batches(self._iteration)

    def _batches(self, iteration: object) -> Iterator[Batch]:
        while True:
            if iteration is not self._iteration:
                raise UsageError("the loader has moved on since this iterator was made")
            arrays = self._native.next()
            if arrays is None:
                return
            images, labels, indices, valid, replaced = arrays
            images = images[: len(indices) * self._image_bytes]
            rest = [labels, indices, valid.view(np.bool_), replaced.view(np.bool_)]
            if self._to_tensors:
                yield Batch(*self._to_tensors([images, *rest]))
            else:
                yield Batch(self.transform._as_images(images), *rest)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration start `epoch`, or go on with it if it was just restored."""
        state = self._native.state()
        if state.epoch != epoch or self._iteration is not None:
            with checking_types("set_epoch", {"epoch": epoch}):
                state.epoch, state.position = epoch, 0
            self._restore(state)

    def state_dict(self) -> dict[str, Any]:
        """Where the job is, as plain values. All ranks give the same after the same step."""
        state = self._native.state()
        return {
            "version": _core.LOADER_STATE_VERSION,
            "dataset": f"{state.fingerprint:016x}",
            **{name: getattr(state, name) for name in _STATE_NUMBERS},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from `state`, which any rank may have saved."""
        try:
            if state["version"] != _core.LOADER_STATE_VERSION:
                raise UsageError(f"the state has version {state['version']}; upgrade Headrace")
            numbers = {name: state[name] for name in _STATE_NUMBERS}
            native = _core.LoaderState(int(state["dataset"], 16), **numbers)
        except UsageError:
            raise
        except (KeyError, TypeError, ValueError):
            raise UsageError("the state is not one that ImageLoader.state_dict gave") from None
        self._restore(native)

    def _restore(self, state: _core.LoaderState) -> None:
        self._native.restore(state)
        self._iteration = None

    def stats(self) -> dict[str, Any]:
        """Counts and each stage's waits since the loader was made, and the "bottleneck"."""
        return self._native.stats()

    def close(self) -> None:
        """Ends the threads and requests of an unfinished epoch; iterating again takes it up."""
        self._native.stop()
        self._iteration = None
