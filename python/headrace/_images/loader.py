"""The image loader."""

import functools
import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._errors import UsageError
from headrace._images.dataset import ImageDataset, as_text, list_images
from headrace._images.program import Program, log_python_ops
from headrace._images.ranks import Ranks, choose_ranks, ranks_of_framework, threads_for_each_rank
from headrace._images.sampler import Sampler
from headrace._images.transforms import TrainTransform, checking_types

_STATE_VALUES = ("seed", "shuffle", "epoch", "position", "world_size", "shuffle_window")
_STATE_HASHES = ("sampling", "sampler_order")


@dataclass
class Batch:
    """Arrays that the caller owns, each with a row for every sample. Unpacks as images, labels.

    Attributes:
        images: By default float32 of (n, 3, height, width). With `Views`, a list of such arrays.
        labels: int64 places in the classes or float64 values; (n,), or (n, length) for lists.
        indices: The samples' places in the dataset.
        valid: False for a row that only pads this rank to the others' length.
        replaced: True where the row holds a stand-in for a bad sample.
        fields: For each of the dataset's fields, a list with every row's value.
    """

    images: Any
    labels: Any
    indices: Any
    valid: Any
    replaced: Any
    fields: dict[str, list[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels))


def _datasets_of(source: Any, listing: dict[str, Any]) -> list[ImageDataset]:
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not any(isinstance(each, ImageDataset) for each in given):
        return [list_images(source, **listing)]
    if not all(isinstance(each, ImageDataset) for each in given):
        raise UsageError("a mix takes only datasets; pass each source through list_images")
    if names := [name for name, value in listing.items() if value is not None]:
        raise UsageError(f"the dataset is listed already; pass {', '.join(names)} to list_images")
    return given


def _as_weights(weights: Any) -> NDArray[np.float64]:
    try:
        array = np.array(weights.tolist() if hasattr(weights, "detach") else weights, np.float64)
        if array.ndim == 1 and len(array) > 0:
            return array
    except (TypeError, ValueError):
        pass
    raise UsageError("weights must be a list of numbers: one for each sample, or dataset of a mix")


def _tensor_maker(device: Any) -> Any:
    from headrace._images.device import TensorMaker

    return TensorMaker(device)


class ImageLoader:
    """Fetches, decodes and batches one rank's share of a dataset; each iteration is an epoch.

    Order and augmentation depend only on seed and epoch.

    Args:
        source: An `ImageDataset`, a list of them to mix, or anything that `list_images` takes.
        batch_size: Rows in a batch, on each rank.
        transform: How an image becomes a row: a transform of torchvision or timm, a function of a
            Pillow image, `TrainTransform`, `EvalTransform`, `Compose` or `Views`.
        shuffle: Whether each epoch has a new order. A sampler decides that for itself.
        seed: Of order and augmentation; the same on all ranks.
        rank: By default that of torch.distributed or JAX, or else of torchrun, MPI, Slurm or
            Lightning.
        world_size: Found as `rank` is. Pass 1 to give this process every sample.
        drop_last: Drop the samples that do not fill a batch on every rank.
        threads: For decoding; by default this rank's part of the host's cores.
        on_error: "raise", or "replace" a bad sample with another.
        sampler: A torch Sampler or a sequence of indices. The ranks divide them, unless it has
            `rank` and `num_replicas` as a DistributedSampler does.
        weights: One for each sample, or for each dataset of a mix: how often it is drawn.
        repeats: How many times in a row each sample comes, augmented anew.
        cache: A local folder that keeps encoded images for later epochs, ranks and jobs.
        cache_size: Its limit, in bytes or as "200GB"; by default 80% of the room on its disk.
        device: "cpu" or "cuda" for torch tensors there. By default batches are tensors on the CPU
            if the transform is torch's, and otherwise NumPy arrays.
        max_errors: Replacements in one epoch, past which the rank fails.
        memory_budget: Bytes for encoded images and batches not yet taken.
        max_in_flight: The most requests at once.
        shuffle_window: Bytes of shards that are shuffled together; by default, to suit the data.
        **listing: For `list_images`, such as `storage_options`, `limit`, `classes` and `fields`.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int = 32,
        transform: Any = TrainTransform(),  # noqa: B008
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        threads: int | None = None,
        on_error: str = "raise",
        *,
        sampler: Any = None,
        weights: Any = None,
        repeats: int = 1,
        cache: str | os.PathLike[str] | None = None,
        cache_size: int | float | str | None = None,
        device: Any = None,
        max_errors: int = 100,
        memory_budget: int = 512 << 20,
        max_in_flight: int = 512,
        shuffle_window: int | None = None,
        **listing: Any,
    ) -> None:
        self._arguments = {
            name: value
            for name, value in locals().items()
            if name not in ("self", "source", "listing")
        }
        if on_error not in ("raise", "replace"):
            raise UsageError(f"on_error is {on_error!r}; choose from 'raise', 'replace'")
        if unknown := sorted(listing.keys() - (list_images.__kwdefaults__ or {}).keys()):
            raise TypeError(f"ImageLoader got an unexpected keyword argument {unknown[0]!r}")
        if cache is not None and not (isinstance(cache, str | os.PathLike) and os.fspath(cache)):
            raise UsageError(f"cache is {cache!r}; give the path of a local folder")
        self._sampler = None if sampler is None else Sampler(sampler)
        if self._sampler is not None and self._sampler.ranks:
            if world_size not in (None, 1, self._sampler.ranks):
                raise UsageError(
                    f"world_size is {world_size}, but the sampler divides the samples among "
                    f"{self._sampler.ranks}; leave rank and world_size out"
                )
            rank, world_size = 0, 1
        self._ranks = choose_ranks(rank, world_size)
        self._follows_framework = rank is None and world_size != 1

        self.transform = transform
        self._to_tensors = None if device is None else _tensor_maker(device)
        self.datasets: list[ImageDataset] = _datasets_of(source, listing)
        """Those of a mix, whose samples `Batch.indices` numbers through, or the only one."""
        self._weights = None if weights is None else _as_weights(weights)
        self._settings: dict[str, Any] = {
            "batch_size": batch_size,
            "shuffle": bool(shuffle),
            "seed": seed,
            "drop_last": bool(drop_last),
            "replace": on_error == "replace",
            "max_errors": max_errors,
            "memory_budget": memory_budget,
            "max_in_flight": max_in_flight,
            "shuffle_window": shuffle_window,
            "repeats": repeats,
            "cache": b"" if cache is None else os.fsencode(os.path.expanduser(cache)),
            "cache_size": None if cache_size is None else str(cache_size),
        }
        self._program = Program(transform, self._decode_first)
        log_python_ops(self._program.python_ops)
        if self._program.tensors and device is None:
            self._to_tensors = _tensor_maker("cpu")
        self._native = self._make_native(self._ranks)
        self._iteration: object = None
        self._started_epoch = 0

    def _decode_first(self, transform: _core.Transform) -> None:
        only_one = {"batch_size": 1, "shuffle": False, "drop_last": False, "repeats": 1}
        alone = {"rank": 0, "world_size": 1, "threads": 1}
        settings: dict[str, Any] = self._settings | only_one | alone
        with checking_types("ImageLoader", settings):
            native = _core.Loader(
                [self.datasets[0][:1]._native],
                transform=transform,
                weights=None,
                sampler_ranks=0,
                allocate=None,
                **settings,
            )
        try:
            native.start_epoch(None)
            native.next()
        finally:
            native.stop()

    def _make_native(self, ranks: Ranks) -> _core.Loader:
        settings: dict[str, Any] = self._settings | {
            "rank": ranks.rank or 0,
            "world_size": ranks.world_size,
            "threads": self._arguments["threads"] or threads_for_each_rank(),
        }
        with checking_types("ImageLoader", settings):
            native = _core.Loader(
                [dataset._native for dataset in self.datasets],
                transform=self._program.native,
                weights=self._weights,
                sampler_ranks=0 if self._sampler is None else self._sampler.ranks or 1,
                allocate=self._to_tensors.allocate if self._to_tensors else None,
                **settings,
            )
        # Threads that read Parquet call into Python, so they must end before it does.
        weakref.finalize(self, native.stop)
        return native

    def _follow_framework(self) -> None:
        """Takes up the ranks of a process group that started after the loader was made."""
        if not self._follows_framework or ranks_of_framework() in (None, self._ranks):
            return
        ranks = choose_ranks(None, self._arguments["world_size"])
        if self._to_tensors:
            self._to_tensors.choose_device()
        native = self._make_native(ranks)
        if self._iteration is not None:
            # What was read under the old ranks was not this job's share.
            native.set_epoch(self._started_epoch)
        else:
            native.restore(self._native.state())
        self._native.stop()
        self._native, self._ranks, self._iteration = native, ranks, None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as `mp.spawn` makes, finds its own rank and starts an unfinished epoch anew."""
        state = self.state_dict()
        if self._iteration is not None:
            state |= {"position": 0, "earlier": ""}
        return functools.partial(type(self), **self._arguments), (self.datasets,), state

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.load_state_dict(state)

    @property
    def dataset(self) -> ImageDataset:
        """The listing of the source. A mix has `datasets` instead."""
        if len(self.datasets) > 1:
            raise AttributeError("a loader that mixes has no one dataset; see its datasets")
        return self.datasets[0]

    @property
    def classes(self) -> list[str]:
        """The names of the classes, by their numbers."""
        return max((dataset.classes for dataset in self.datasets), key=len)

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
        self._follow_framework()
        return self._native.steps_per_epoch(None if self._sampler is None else len(self._sampler))

    def __iter__(self) -> Iterator[Batch]:
        """Starts the next epoch, or the rest of a restored one."""
        self._follow_framework()
        if self._ranks.rank is None:
            raise UsageError(
                f"WORLD_SIZE is {self._ranks.world_size} but there is no RANK; pass rank, or "
                "iterate once torch.distributed has started"
            )
        if self._sampler is not None and (epoch := self._sampler.new_epoch()) is not None:
            self.set_epoch(epoch)
        self._iteration = object()
        self._started_epoch = self._native.leave_epoch()
        indices = None
        if self._sampler is not None:
            indices = self._sampler.indices(self._settings["seed"], self._started_epoch)
        self._native.start_epoch(indices)
        return self._batches(self._iteration)

    def _batches(self, iteration: object) -> Iterator[Batch]:
        while True:
            if iteration is not self._iteration:
                raise UsageError("the loader has moved on since this iterator was made")
            parts = self._native.next()
            if parts is None:
                return
            yield self._as_batch(*parts)

    def _as_batch(
        self, images: Any, words: Any, indices: Any, valid: Any, replaced: Any, columns: Any
    ) -> Batch:
        dataset = self.datasets[0]
        images = images[: len(indices) * self._program.native.image_bytes]
        labels = dataset._as_labels(words)
        rest = [labels.reshape(-1), indices, valid.view(np.bool_), replaced.view(np.bool_)]
        if self._to_tensors:
            images, *rest = self._to_tensors([images, *rest])
        images = self._program.split(images, len(indices))
        fields = dict(zip(dataset.fields, columns, strict=True))
        return Batch(images, rest[0].reshape(labels.shape), rest[1], rest[2], rest[3], fields)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration start `epoch`, or go on with it if it was just restored."""
        with checking_types("set_epoch", {"epoch": epoch}):
            self._native.set_epoch(epoch)
        self._iteration = None
        if self._sampler is not None:
            self._sampler.new_epoch()  # This call is the later one.

    def state_dict(self) -> dict[str, Any]:
        """Where the job is, as plain values. All ranks give the same after the same step."""
        self._follow_framework()
        state = self._native.state()
        return {
            "version": _core.LOADER_STATE_VERSION,
            "dataset": f"{state.fingerprint:016x}",
            **{name: getattr(state, name) for name in _STATE_VALUES},
            **{name: f"{getattr(state, name):016x}" for name in _STATE_HASHES},
            "earlier": " ".join(f"{world_size}:{end}" for world_size, end in state.earlier),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from `state`, which any rank may have saved."""
        try:
            if state["version"] not in range(1, _core.LOADER_STATE_VERSION + 1):
                raise UsageError(f"the state has version {state['version']}; upgrade Headrace")
            values = {name: state[name] for name in _STATE_VALUES}
            if state["version"] > 1:
                values |= {name: int(state[name], 16) for name in _STATE_HASHES}
                stages = (stage.split(":") for stage in state["earlier"].split())
                values["earlier"] = [(int(world_size), int(end)) for world_size, end in stages]
            native = _core.LoaderState(int(state["dataset"], 16), **values)
        except UsageError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UsageError("the state is not one that ImageLoader.state_dict gave") from None
        self._follow_framework()
        self._native.restore(native)
        self._iteration = None
        if self._sampler is not None:
            self._sampler.new_epoch()  # This call is the later one.

    def stats(self) -> dict[str, Any]:
        """Counts and each stage's waits since the loader was made, and the "bottleneck".

        "python_ops" names the parts of the transform that run in Python.
        """
        return self._native.stats() | {"python_ops": self._program.python_ops}

    def close(self) -> None:
        """Ends the threads and requests of an unfinished epoch; iterating again takes it up."""
        self._native.stop()
        self._iteration = None
