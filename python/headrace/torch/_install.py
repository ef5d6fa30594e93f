"""Makes DCP choose Headrace when it is given only a `checkpoint_id`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from headrace._fsspec import forget_listings
from headrace._open import StorageOptions, Url, text_options
from headrace._urls import own_url
from headrace.torch._internals import wrap_process_saves, wrap_storage_setup
from headrace.torch._reader import Reader
from headrace.torch._writer import Writer


@dataclasses.dataclass(frozen=True)
class _Settings:
    storage_options: dict[str, str]
    trusted: bool = False
    verify: bool = True


_settings: _Settings | None = None


def _storage_for(checkpoint_id: Url | None, reader: bool) -> tuple[Reader | Writer, str] | None:
    url = own_url(checkpoint_id, writing=not reader) if checkpoint_id else None
    if _settings is None or url is None:
        return None
    options: dict[str, Any] = {
        "storage_options": _settings.storage_options,
        "verify": _settings.verify,
    }
    if reader:
        return Reader(url, trusted=_settings.trusted, **options), url
    # As torch's own writer does.
    return Writer(url, overwrite=True, **options), url


def _set_up_storage(
    stock: Callable[..., Any], storage: Any, checkpoint_id: Url | None, reader: bool = False
) -> Any:
    if storage is None and (ours := _storage_for(checkpoint_id, reader)):
        storage, checkpoint_id = ours
    return stock(storage, checkpoint_id, reader)


def _save_in_process(stock: Callable[..., Future[Any]], *args: Any, **kwargs: Any) -> Future[Any]:
    """The other process has not called `install`, and cannot reach this one's fsspec."""
    ours = _storage_for(kwargs.get("checkpoint_id"), reader=False)
    if kwargs.get("storage_writer") is not None or ours is None:
        return stock(*args, **kwargs)
    kwargs["storage_writer"], kwargs["checkpoint_id"] = ours
    # A future wakes its waiters before it calls its callbacks, hence a second one.
    result: Future[Any] = Future()
    result.set_running_or_notify_cancel()

    def pass_on(saved: Future[Any]) -> None:
        try:
            forget_listings(kwargs["checkpoint_id"])
            result.set_result(saved.result())
        except BaseException as error:
            result.set_exception(error)

    stock(*args, **kwargs).add_done_callback(pass_on)
    return result


@functools.cache
def _hook_into_torch() -> None:
    wrap_storage_setup(_set_up_storage)
    wrap_process_saves(_save_in_process)


def install(
    *, storage_options: StorageOptions | None = None, trusted: bool = False, verify: bool = True
) -> None:
    """From now on `dcp.save`, `dcp.async_save` and `dcp.load` use Headrace for a `checkpoint_id`.

    Call it in every rank. Calls that name a writer or reader, and stores that Headrace lacks, stay
    with torch. As there, a save replaces a checkpoint. The arguments are as for `Reader`; a later
    call changes them.
    """
    global _settings
    _hook_into_torch()
    _settings = _Settings(text_options(storage_options), trusted, verify)


@contextlib.contextmanager
def installed(**options: Any) -> Iterator[None]:
    """As `install`, for a while, unless the program has called that."""
    global _settings
    before = _settings
    if before is None:
        install(**options)
    try:
        yield
    finally:
        _settings = before
