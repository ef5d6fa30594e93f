"""Fast loaders for weights, checkpoints and images in object storage."""

from headrace import _core
from headrace._core import Checkpoint, TensorInfo
from headrace._errors import (
    ChangedError,
    Error,
    InvalidDataError,
    MissingExtraError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
    UsageError,
)
from headrace._open import open

__version__ = _core.version()

__all__ = [
    "ChangedError",
    "Checkpoint",
    "Error",
    "InvalidDataError",
    "MissingExtraError",
    "NotFoundError",
    "PermissionDeniedError",
    "TensorInfo",
    "UnavailableError",
    "UsageError",
    "open",
]
