"""Decoding and transforming images that the caller has fetched."""

import functools
import operator
import secrets
from collections.abc import Iterable
from typing import Any

from headrace import _core
from headrace._errors import UsageError
from headrace._images.program import Program, log_python_ops
from headrace._images.transforms import EvalTransform, checking_types, is_arrow

_log_once = functools.cache(log_python_ops)


def decode(
    encoded: Iterable[Any],
    transform: Any = EvalTransform(),  # noqa: B008
    *,
    seed: int | None = None,
    epoch: int = 0,
    indices: Iterable[int] | None = None,
    threads: int | None = None,
) -> Any:
    """Decodes a list of bytes, or an Arrow binary array, into what a loader's `batch.images` is.

    `transform` is any that `ImageLoader` takes. Image `i` is augmented as a loader with this `seed`
    augments sample `indices[i]` in `epoch`. Without a seed, every call draws anew.
    """
    settings: dict[str, Any] = {
        "seed": secrets.randbits(64) if seed is None else seed,
        "epoch": epoch,
        "threads": threads or 0,
    }
    numbers = None if indices is None else [operator.index(index) for index in indices]
    files = None if is_arrow(encoded) else [_as_bytes(file) for file in encoded]

    def run(native: _core.Transform, first_only: bool = True) -> Any:
        with checking_types("decode", settings):
            if files is None:
                return _core.decode_arrow(encoded, native, first_only, indices=numbers, **settings)
            return _core.decode_bytes(files, native, first_only, indices=numbers, **settings)

    program = Program(transform, run)
    _log_once(tuple(program.python_ops))
    memory = run(program.native, first_only=False)
    if program.tensors:
        import torch

        memory = torch.from_numpy(memory)
    return program.split(memory, len(memory) // program.native.image_bytes)


def _as_bytes(file: Any) -> bytes:
    try:
        return file if isinstance(file, bytes) else memoryview(file).tobytes()
    except TypeError:
        raise UsageError(
            f"decode takes a list of encoded files as bytes, not of {type(file).__name__}"
        ) from None
