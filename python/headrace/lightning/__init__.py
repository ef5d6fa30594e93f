"""Lightning's checkpoints, saved and loaded by Headrace."""

from headrace._errors import needs_extra

with needs_extra("lightning"):
    from headrace.lightning._hooks import hook_into_lightning
    from headrace.lightning._plugin import CheckpointIO

# On import, so that a spawned rank has the hooks too.
hook_into_lightning()

__all__ = ["CheckpointIO"]
