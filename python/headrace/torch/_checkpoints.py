"""The checkpoints of a training run, by step."""

import contextlib
import datetime
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from typing import Any, TypeVar, cast

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.stateful import Stateful

from headrace import _core
from headrace._errors import NotFoundError, UsageError
from headrace._fsspec import changing
from headrace._log import logger
from headrace._open import StorageOptions, Url, text_options
from headrace.torch._group import ranks_of, timeout_of
from headrace.torch._reader import Reader
from headrace.torch._snapshot import snapshot
from headrace.torch._sources import DEFAULT_MEMORY_BUDGET
from headrace.torch._writer import SaveStats, Writer

T = TypeVar("T")


@contextlib.contextmanager
def _unwrapped() -> Iterator[None]:
    """Raises a rank's own error for DCP's wrapper, which `except Exception` would not catch."""
    try:
        yield
    except dcp.CheckpointException as wrapper:
        raise wrapper.failures[min(wrapper.failures)][0] from wrapper


def _empty_optimizers(node: object, prefix: str = "") -> Iterator[str]:
    if isinstance(node, Mapping) and "param_groups" in node and node.get("state") == {}:
        yield prefix
    elif isinstance(node, Mapping | list | tuple):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _empty_optimizers(child, f"{prefix}{key}.")


class _WholeOptimizers(dcp.DefaultLoadPlanner):
    """DCP fills only what a state holds, so a new optimizer would silently get no moments."""

    def set_up_planner(
        self, state_dict: dict[str, Any], metadata: Any = None, is_coordinator: bool = False
    ) -> None:
        for prefix in _empty_optimizers(state_dict):
            if any(name.startswith(f"{prefix}state.") for name in metadata.state_dict_metadata):
                raise UsageError(
                    f"{metadata.storage_meta.checkpoint_id}: '{prefix}state' was saved, but this "
                    "optimizer has taken no step, so it has no tensors to load it into; save and "
                    "load what torch.distributed.checkpoint.state_dict.get_state_dict returns"
                )
        super().set_up_planner(state_dict, metadata, is_coordinator)


class Checkpoints:
    """Saves training state as DCP checkpoints in the folders `step-N` of `url`, and resumes.

    After each save, it keeps the last `keep` complete checkpoints of its own, or all for None, and
    clears what failed or killed saves left. It removes nothing else. One job at a time may save.

    Every rank calls `save` and `load`. They use a new gloo group of all ranks, or else `group`,
    which must be used for nothing else during a save. `trusted` is as for `Reader`, and the other
    arguments are as for `Writer`. `stats` describes this rank's last save.
    """

    def __init__(
        self,
        url: Url,
        keep: int | None = 3,
        *,
        group: dist.ProcessGroup | None = None,
        storage_options: StorageOptions | None = None,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        sync: bool = True,
        verify: bool = True,
        trusted: bool = False,
    ) -> None:
        ranks_of(group)
        self.stats = SaveStats()
        self._url = os.fspath(url)
        self._storage_options = text_options(storage_options)
        keep = None if keep is None else self._integer("keep", keep)
        self._series = _core.CheckpointSeries(self._url, self._storage_options, keep)
        self._group = group
        self._memory_budget = memory_budget
        self._sync = sync
        self._verify = verify
        self._trusted = trusted
        self._pending: futures.Future[None] | None = None

    def save(
        self,
        step: int,
        state: Mapping[str, Any],
        background: bool = False,
        *,
        overwrite: bool = False,
    ) -> futures.Future[None]:
        """Saves what `dcp.save` takes. A step that is complete is replaced only with `overwrite`.

        In the `background`, it returns once it has copied the state to host memory. A failure is
        then raised by the returned future, and by the next `save`, `load` or `wait`.
        """
        self.wait()
        step = self._integer("step", step)
        self._check_state(state)
        self._agree_on(step)
        state = {
            name: item.state_dict() if isinstance(item, Stateful) else item
            for name, item in state.items()
        }
        if not background:
            self._save(step, state, overwrite)
            done: futures.Future[None] = futures.Future()
            done.set_result(None)
            return done
        # Python waits for an executor's thread before it exits.
        executor = futures.ThreadPoolExecutor(1, "headrace-save")
        self._pending = executor.submit(self._save_or_log, step, snapshot(state), overwrite)
        executor.shutdown(wait=False)
        return self._pending

    def load(self, state: dict[str, Any], step: int | None = None) -> int:
        """Fills `state` as `dcp.load` does, from the latest step by default. Returns the step."""
        self.wait()
        step = None if step is None else self._integer("step", step)
        self._check_state(state)
        self._agree_on(step)
        if step is None:
            step = self._on_first_rank(self._series.latest)
        if step is None:
            raise NotFoundError(
                f"{self._url}: holds no complete checkpoint; at the start of a run, call load only "
                "if latest() is not None"
            )
        reader = Reader(
            self.url_of(step),
            storage_options=self._storage_options,
            verify=self._verify,
            trusted=self._trusted,
        )
        with _unwrapped():
            dcp.load(
                state, storage_reader=reader, planner=_WholeOptimizers(), process_group=self._group
            )
        return step

    def steps(self) -> list[int]:
        """The complete steps in rising order, whoever saved them. Any rank may call it alone."""
        self._let_save_end()
        return self._series.steps()

    def latest(self) -> int | None:
        """The last of `steps`, or None."""
        self._let_save_end()
        return self._series.latest()

    def url_of(self, step: int) -> str:
        """The step's folder, for `load`, `headrace convert` and the like."""
        return self._series.url_of(self._integer("step", step))

    def wait(self) -> None:
        """Waits for a save in the background, and raises its error."""
        self._let_save_end()
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def _let_save_end(self) -> None:
        if self._pending is not None:
            futures.wait([self._pending])

    def _integer(self, name: str, value: Any) -> int:
        with contextlib.suppress(TypeError):
            if not isinstance(value, bool) and abs(number := operator.index(value)) < 2**63:
                return number
        raise UsageError(f"{self._url}: {name} must be an integer of 64 bits, not {value!r:.40}")

    def _check_state(self, state: object) -> None:
        if not isinstance(state, Mapping) or not state:
            raise UsageError(
                f"{self._url}: the state must be a dict with something in it, such as "
                f"{{'model': model}}, not {state!r:.40}"
            )

    def _agree_on(self, step: int | None) -> None:
        """Makes the group at the first collective call, so that a lone rank can ask for `steps`."""
        if self._group is None and (world := dist.group.WORLD) is not None:
            timeout = datetime.timedelta(seconds=timeout_of(world))
            self._group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=timeout))
        if self._group is not None:
            steps = [step] * self._group.size()
            dist.all_gather_object(steps, step, self._group)
            if len(different := list(dict.fromkeys(steps))) > 1:
                raise UsageError(f"{self._url}: the ranks gave different steps: {different[:8]}")

    def _on_first_rank(self, call: Callable[[], T]) -> T:
        """Every rank gets the result, or the error."""
        if self._group is None:
            return call()
        outcome: list[Any] = [None]
        if self._group.rank() == 0:
            try:
                outcome = [call()]
            except Exception as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, dist.get_global_rank(self._group, 0), self._group)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def _save(self, step: int, state: dict[str, Any], overwrite: bool) -> None:
        url = self.url_of(step)
        with changing(url), _unwrapped():
            save_id, replaces = self._on_first_rank(
                lambda: self._series.begin(step, overwrite, self._sync, self._verify)
            )
            writer = Writer(
                url,
                overwrite=replaces,
                storage_options=self._storage_options,
                memory_budget=self._memory_budget,
                sync=self._sync,
                verify=self._verify,
            )
            writer._save_id = save_id
            dcp.save(state, storage_writer=writer, process_group=self._group)
            self._on_first_rank(lambda: self._series.finish(step))
        self.stats = writer.stats

    def _save_or_log(self, step: int, state: dict[str, Any], overwrite: bool) -> None:
        try:
            self._save(step, state, overwrite)
        except Exception as error:
            # The program may end without another call that could raise it.
            logger.error("step %d was not saved: %s", step, error)
            raise
