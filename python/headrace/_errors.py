"""The exceptions that Headrace raises."""

import contextlib
from collections.abc import Iterator


class Error(Exception):
    """The base of every Headrace error."""


class UsageError(Error, ValueError):
    """A bad argument or setting."""


class InvalidDataError(Error, ValueError):
    """A file that breaks its format, or is past a stated limit."""


class NotFoundError(Error, FileNotFoundError):
    """A missing object, bucket or key."""


class PermissionDeniedError(Error, PermissionError):
    """The store refused the credentials or the request."""


class ChangedError(Error):
    """An object was replaced while in use, or exists where it must not."""


class UnavailableError(Error):
    """A store, disk or peer process failed, and retrying did not help."""


class MissingExtraError(Error, ModuleNotFoundError):
    """An optional dependency is not installed."""


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Makes a failed import name the extra that installs the module."""
    try:
        yield
    except ModuleNotFoundError as missing:
        raise MissingExtraError(
            f"{missing.name} is not installed; it comes with Headrace's `{extra}` extra: "
            f"pip install 'PATH/TO/headrace[{extra}]'",
            name=missing.name,
        ) from missing


@contextlib.contextmanager
def needs_internals(framework: str, version: str) -> Iterator[None]:
    """Surrounds the use of a framework's private names, which any release may change."""
    try:
        yield
    except (ImportError, AttributeError) as changed:
        raise UsageError(
            f"Headrace does not know {framework} {version}, which lacks a private name that it "
            f"uses ({changed}); upgrade Headrace, or install an earlier {framework}"
        ) from changed
