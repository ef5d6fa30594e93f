"""Lets vLLM take a model in a bucket when the load format is Headrace's.

By itself it fetches such a model's config and tokenizer with Run:ai's package, and then refuses
every load format but a few. The wrappers here change nothing for other formats.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

from headrace.vllm import _internals
from headrace.vllm._files import mirror
from headrace.vllm._loader import LOAD_FORMAT, Settings

# Set while vLLM makes a config for our format: a ModelConfig does not know the load format.
_settings: contextvars.ContextVar[Settings | None] = contextvars.ContextVar(
    "settings", default=None
)


def _wrap(place: tuple[type, str], wrapper: Callable[..., Any]) -> None:
    original = getattr(*place)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(*place, wrapped)


def _make_config(original: Callable[..., Any], engine_args: Any, *args: Any, **kwargs: Any) -> Any:
    ours = str(engine_args.load_format).lower() == LOAD_FORMAT
    token = _settings.set(Settings.of(engine_args.model_loader_extra_config) if ours else None)
    try:
        return original(engine_args, *args, **kwargs)
    finally:
        _settings.reset(token)


def _pull_files(original: Callable[..., None], config: Any, model: str, tokenizer: str) -> None:
    settings = _settings.get()
    if settings is None:
        return original(config, model, tokenizer)
    cache = _internals.get_cache_dir() / "headrace"
    folders = {
        url: mirror(url, cache, _internals.SAFETENSORS_DTYPES, settings.storage_options)
        for url in {model, tokenizer}
        if "://" in url
    }
    if model in folders:
        config.model, config.model_weights = folders[model], config.model_weights or model
    config.tokenizer = folders.get(tokenizer, tokenizer)


def _check_load_format(original: Callable[..., None], config: Any) -> None:
    model = config.model_config
    if model is None or config.load_config.load_format != LOAD_FORMAT:
        return original(config)
    url, model.model_weights = model.model_weights, ""
    try:
        original(config)
    finally:
        model.model_weights = url


def accept_buckets() -> None:
    for place in _internals.MAKE_CONFIG:
        _wrap(place, _make_config)
    _wrap(_internals.PULL_FILES, _pull_files)
    _wrap(_internals.CHECK_LOAD_FORMAT, _check_load_format)
