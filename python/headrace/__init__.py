"""Fast loaders for weights, checkpoints and images in object storage."""

from headrace import _core
from headrace._errors import (
    ChangedError,
    Error,
    InvalidDataError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
    UsageError,
)

__version__ = _core.version()

__all__ = [
    "ChangedError",
    "Error",
    "InvalidDataError",
    "NotFoundError",
    "PermissionDeniedError",
    "UnavailableError",
    "UsageError",
]
