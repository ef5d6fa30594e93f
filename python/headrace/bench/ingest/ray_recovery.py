"""`kill_at`: a worker of Ray Train dies in mid-epoch, and the loader resumes from a checkpoint."""

import os
import signal
from collections.abc import Iterator
from typing import Any

import ray

from headrace.bench.ingest.driver import Batch
from headrace.bench.ingest.ours import HeadraceTorch

CHECKPOINTS_IN_EPOCH = 10


class Killed(HeadraceTorch):
    """A checkpoint holds the loader's state and, in the model's place, the samples consumed so far.

    So the run verifies only if the resumed loader gives exactly the samples after the checkpoint.
    """

    def note(self, name: str, value: Any = None) -> None:
        ray.get(self.setup.message["switchboard"].note.remote(name, value))

    def notes(self) -> dict[str, tuple[float, Any]]:
        return ray.get(self.setup.message["switchboard"].read_notes.remote())

    def batches(self, transform: str) -> Iterator[Batch]:
        notes = self.notes()
        if f"resumed {self.setup.rank}" in notes:  # Validation.
            return super().batches(transform)
        return self.resume(transform, notes) if "killed" in notes else self.until_killed(transform)

    def until_killed(self, transform: str) -> Iterator[Batch]:
        setup = self.setup
        for step, batch in enumerate(super().batches(transform), 1):
            yield batch
            steps = len(self.loader)
            last_step = max(1, min(round(setup.params["kill_at"] * steps), steps - 1))
            if step == last_step and setup.rank == setup.world_size - 1:
                self.note("killed")
                os.kill(os.getpid(), signal.SIGKILL)
            if step % max(1, steps // CHECKPOINTS_IN_EPOCH) == 0:
                self.note(
                    f"checkpoint {step} {setup.rank}", (self.loader.state_dict(), self.evidence)
                )

    def resume(self, transform: str, notes: dict[str, tuple[float, Any]]) -> Iterator[Batch]:
        rank, ranks = self.setup.rank, range(self.setup.world_size)
        loader = self.make_loader(transform)
        for step in reversed(range(len(loader))):
            if all(f"checkpoint {step} {each}" in notes for each in ranks):
                state, evidence = notes[f"checkpoint {step} {rank}"][1]
                loader.load_state_dict(state)
                vars(self.evidence).update(vars(evidence))
                break
        for number, batch in enumerate(self.read(loader)):
            if number == 0:
                self.note(f"resumed {rank}")
                recovery = self.notes()[f"resumed {rank}"][0] - notes["killed"][0]
                self.evidence.metrics["recovery_seconds"] = recovery
            yield batch
            if number == 0:
                self.evidence.waits[-1] = recovery

    def traffic(self) -> dict[str, Any]:
        return {}  # What the dead worker read is known only to the store.
