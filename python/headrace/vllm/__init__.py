"""The plug-in that gives vLLM `--load-format headrace`."""

import functools

from headrace._errors import UsageError, needs_extra
from headrace._log import logger

__all__ = ["register"]


@functools.cache
def register() -> None:
    """Adds the load format "headrace" to vLLM, which calls this itself in each of its processes.

    Other load formats are left as they are, even in a vLLM that Headrace does not know.
    """
    with needs_extra("vllm"):
        import vllm  # noqa: F401
    try:
        from headrace.vllm import _config, _internals, _loader
    except UsageError as unknown:
        logger.warning("--load-format headrace is not available: %s", unknown)
        return
    _internals.register_model_loader(_loader.LOAD_FORMAT)(_loader.HeadraceLoader)
    _config.accept_buckets()
