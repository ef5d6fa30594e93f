"""Loading and saving PyTorch checkpoints."""

from headrace._errors import needs_extra

with needs_extra("torch"):
    from headrace._load import LoadStats
    from headrace.torch._iterate import iter_tensors
    from headrace.torch._load import load, load_into
    from headrace.torch._reader import Reader
    from headrace.torch._save import save
    from headrace.torch._writer import Writer

__all__ = ["LoadStats", "Reader", "Writer", "iter_tensors", "load", "load_into", "save"]
