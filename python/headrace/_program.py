"""The `headrace` command of an installed package."""

import os
import signal
import sys


def main() -> None:
    """Becomes the native program, which runs its Python workers in this environment."""
    os.environ.setdefault("HEADRACE_PYTHON", sys.executable)
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "headrace"), sys.argv)
