"""Fills a model through its own weight loaders, in one load that all ranks share."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist

from headrace import _core
from headrace._errors import Error
from headrace._load import Source
from headrace._log import logger
from headrace._match import Match
from headrace._meeting import meet
from headrace._open import StorageOptions
from headrace.torch._group import ranks_of
from headrace.torch._targets import Targets
from headrace.vllm._deferred import Deferred, WeightReader, with_values
from headrace.vllm._pending import Copy, PendingCopies
from headrace.vllm._recorder import RawAccessGuard, Recorder, targets_of

Weights = Iterator[tuple[str, torch.Tensor]]


class Part(NamedTuple):
    """One of the checkpoints that a model is filled from."""

    url: str
    prefix: str = ""  # Put before each name.
    is_unused: Callable[[str], bool] | None = None

    def name_for(self, stored: str) -> str | None:
        """The name that the model gets a tensor under, if it gets it."""
        return None if self.is_unused and self.is_unused(stored) else self.prefix + stored


@dataclasses.dataclass
class _Plan:
    targets: Targets
    match: Match
    terms: str = ""


class SharedLoad:
    """Collective: every rank of `group` enters `recording` once, with the same parts.

    Ranks load together at two points only, so that the model's own collectives cannot deadlock
    with them: when the weights run out, which is before most models finish their parameters, and
    at the end. What a rank needs sooner, it reads alone.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        options: _core.LoadOptions,
        group: dist.ProcessGroup | None = None,
        ranks_per_host: int | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        self._parts, self._options = parts, options
        self._ranks, self._ranks_per_host = ranks_of(group), ranks_per_host
        self._pending = PendingCopies()
        self._ran_out = False
        self._failure: Exception | None = None  # Of a step that all ranks took together.
        self._readers: list[WeightReader] = []
        self.bytes_shared = 0  # That this rank got from the shared loads.
        for part in parts:
            source = Source(part.url, storage_options, None)
            meet(self._ranks, ranks_per_host, source, _empty_plan)
            self._readers.append(WeightReader(source.open(), options))

    @property
    def bytes_alone(self) -> int:
        return sum(reader.bytes_alone for reader in self._readers)

    @contextlib.contextmanager
    def recording(self, model: torch.nn.Module) -> Iterator[Weights]:
        """Yields the weights to give `model`, which is filled once the body ends."""
        try:
            with RawAccessGuard(self._pending), Recorder(self._pending):
                yield self._weights()
            _replace_deferred(model)
        except Exception as error:
            if self._failure is None:
                self._tell_others(error)
            raise
        if not self._ran_out:
            self._load_pending()
        self._load_pending()
        logger.info(
            "%s: loaded %d bytes straight into the model, and %d that its loaders needed early",
            *(self._parts[0].url, self.bytes_shared, self.bytes_alone),
        )

    def _weights(self) -> Weights:
        for part, reader in zip(self._parts, self._readers, strict=True):
            names = sorted(filter(part.name_for, reader.checkpoint.tensors))
            for name, tensor in reader.tensors(names):
                yield part.prefix + name, tensor
        self._ran_out = True
        self._load_pending()

    def _load_pending(self) -> None:
        if self._failure is not None:  # The model has swallowed it.
            raise self._failure
        copies = self._pending.take_all()
        try:
            for reader in self._readers:
                self._load(reader, copies)
        except Exception as error:
            self._failure = error
            raise

    def _load(self, reader: WeightReader, copies: list[Copy]) -> None:
        def make_plan(checkpoint: _core.Checkpoint) -> _Plan:
            taken = {copy.stored.name for copy in copies if copy.reader is reader}
            return _Plan(targets_of(reader, copies), Match.of(taken, [], []))

        source = Source(reader.checkpoint, None, None)
        meeting, plan = meet(self._ranks, self._ranks_per_host, source, make_plan)
        if plan.match.taken:
            with meeting.loading():
                stats = plan.targets.load(meeting.load_group(), self._options)
            self.bytes_shared += stats.bytes_needed

    def _tell_others(self, error: Exception) -> None:
        """Fails the meeting at which they wait, or will."""

        def fail(checkpoint: _core.Checkpoint) -> _Plan:
            raise Error(f"{type(error).__name__}: {error}")

        with contextlib.suppress(Error):
            source = Source(self._readers[0].checkpoint, None, None)
            meet(self._ranks, self._ranks_per_host, source, fail)


def _empty_plan(checkpoint: _core.Checkpoint) -> _Plan:
    return _Plan(Targets(checkpoint), Match.of([], [], []))


def _replace_deferred(model: torch.nn.Module) -> None:
    """Gives real tensors to the modules that have kept deferred ones."""
    for module in model.modules():
        parameters = module.named_parameters(recurse=False, remove_duplicate=False)
        buffers = module.named_buffers(recurse=False, remove_duplicate=False)
        for name, kept in [*parameters, *buffers, *vars(module).items()]:
            if isinstance(kept, Deferred):
                setattr(module, name, _real(kept))


def _real(kept: Deferred) -> torch.Tensor:
    value = with_values(kept)
    if isinstance(kept, torch.nn.Parameter) and not isinstance(value, torch.nn.Parameter):
        value = kept.value = torch.nn.Parameter(value, kept.requires_grad)
    own = Deferred.__annotations__
    vars(value).update({name: item for name, item in vars(kept).items() if name not in own})
    return value
