"""Loading and saving PyTorch checkpoints."""

from headrace._errors import needs_extra

with needs_extra("torch"):
    from headrace.torch._save import save
    from headrace.torch._writer import Writer

__all__ = ["Writer", "save"]
