"""The `progress` argument."""

import sys

from headrace import _core


def shown(progress: object) -> bool | None:
    """As the core takes it, which knows a rank only from its launcher's variables."""
    if progress is not None:
        return bool(progress)
    dist = sys.modules.get("torch.distributed")
    is_later_rank = dist and dist.is_available() and dist.is_initialized() and dist.get_rank()
    return False if is_later_rank else None


class ProgressBar(_core.ProgressBar):
    """One bar for a job of several loads or saves, until the end of a `with` block."""

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
