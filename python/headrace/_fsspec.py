"""Keeps fsspec's cached listings true after a save. Its one private name in use is here."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from headrace._errors import needs_internals


def _subclasses(base: Any) -> Iterator[Any]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def forget_listings(url: str) -> None:
    """Makes this process's s3fs and gcsfs list `url` and the folders above it again."""
    scheme, separator, path = url.partition("://")
    fsspec = sys.modules.get("fsspec")
    if fsspec is None or not separator:
        return
    for kind in _subclasses(fsspec.AbstractFileSystem):
        protocols = [kind.protocol] if isinstance(kind.protocol, str) else kind.protocol
        # A class that wraps another has a property here, and no listings of its own.
        if not isinstance(protocols, list | tuple) or scheme.strip().lower() not in protocols:
            continue
        with needs_internals("fsspec", fsspec.__version__):
            instances = list(kind._cache.values())
        for instance in instances:
            instance.invalidate_cache(path.rstrip("/"))


@contextlib.contextmanager
def changing(url: str) -> Iterator[None]:
    """Surrounds a write to `url`. One that fails may have left files too."""
    try:
        yield
    finally:
        forget_listings(url)
