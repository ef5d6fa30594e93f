"""The logger "headrace", which takes the core's lines."""

import atexit
import logging
import os
import sys

from headrace import _core

logger = logging.getLogger("headrace")


def emit(level: int, line: bytes) -> None:
    """Logs `line`, or prints it where the program has not set up `logging`."""
    text = line.decode(errors="backslashreplace")
    if logger.hasHandlers():
        logger.log(level, "%s", text)
    elif logger.isEnabledFor(level):
        print(f"headrace: {logging.getLevelName(level).lower()}: {text}", file=sys.stderr)


if (_level := os.environ.get("HEADRACE_LOG", "").strip().upper()) in ("DEBUG", "INFO", "WARNING"):
    logger.setLevel(_level)
atexit.register(_core.deliver_log)
