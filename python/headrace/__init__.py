"""Fast loaders for weights, checkpoints and images in object storage."""

from headrace import _core, _log, steps  # noqa: F401 (it reads HEADRACE_LOG)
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
from headrace._files import FileInfo, download, list_files
from headrace._images.dataset import ImageDataset, fetch, list_images
from headrace._images.decode import decode
from headrace._images.loader import Batch, ImageLoader
from headrace._images.transforms import Compose, EvalTransform, TrainTransform, Views
from headrace._open import open

__version__ = _core.version()

__all__ = [
    "Batch",
    "ChangedError",
    "Checkpoint",
    "Compose",
    "Error",
    "EvalTransform",
    "FileInfo",
    "ImageDataset",
    "ImageLoader",
    "InvalidDataError",
    "MissingExtraError",
    "NotFoundError",
    "PermissionDeniedError",
    "TensorInfo",
    "TrainTransform",
    "UnavailableError",
    "UsageError",
    "Views",
    "decode",
    "download",
    "fetch",
    "list_files",
    "list_images",
    "open",
    "steps",
]
