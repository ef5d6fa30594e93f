"""The exceptions that Headrace raises."""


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
