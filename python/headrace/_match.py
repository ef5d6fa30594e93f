"""Whether the names that a group of ranks asks for fit those of a checkpoint."""

import base64
import dataclasses
import zlib
from collections.abc import Collection, Sequence

import numpy as np

from headrace import _core
from headrace._errors import NotFoundError, UsageError
from headrace._selection import listing


@dataclasses.dataclass
class Match:
    """Of one rank, or of a group, which counts as one state dict. Names are the stored ones."""

    taken: set[str]
    required: set[str]  # What a strict rank lacks; some other rank must take it.
    lacking: str  # For a message: what was asked for, if none of it was found.

    @classmethod
    def of(
        cls,
        taken: Collection[str],
        missing: Sequence[str],
        offered: Collection[str],
        required: Collection[str] = (),
    ) -> "Match":
        """`missing` and `offered` are under the caller's names."""
        lacking = listing(missing, offered) if missing and not taken else ""
        return cls(set(taken), set(required), lacking)

    def pack(self, checkpoint: _core.Checkpoint) -> tuple[str, str]:
        """Two bits for each name, compressed, since every rank gets those of every other."""
        names = sorted(checkpoint.paths)
        bits = np.packbits([name in each for each in (self.taken, self.required) for name in names])
        return base64.b64encode(zlib.compress(bits.tobytes())).decode(), self.lacking

    @classmethod
    def join(cls, checkpoint: _core.Checkpoint, packed: Sequence[tuple[str, str]]) -> "Match":
        names = sorted(checkpoint.paths)
        bits = np.zeros((2 * len(names) + 7) // 8, np.uint8)
        for text in {text for text, _ in packed}:
            bits |= np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
        taken, required = (
            {names[position] for position in np.flatnonzero(row)}
            for row in np.unpackbits(bits, count=2 * len(names)).reshape(2, len(names))
        )
        return cls(taken, required, next((lacking for _, lacking in packed if lacking), ""))

    def check(self, checkpoint: _core.Checkpoint) -> None:
        if self.lacking and not self.taken:
            raise NotFoundError(
                f"{checkpoint.url}: has none of the names to load, such as {self.lacking}; pass "
                "rename= if the names differ"
            )
        if left := self.required - self.taken:
            raise UsageError(
                f"{checkpoint.url}: holds {listing([n for n in checkpoint.paths if n in left])}, "
                "which the state dict lacks; build that state first, choose keys=, or pass "
                "strict=False to leave it out"
            )
