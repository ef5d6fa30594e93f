"""Loading and saving PyTorch checkpoints."""

from headrace._errors import needs_extra

with needs_extra("torch"):
    from headrace._load import LoadStats
    from headrace.torch._checkpoints import Checkpoints
    from headrace.torch._install import install
    from headrace.torch._iterate import iter_tensors
    from headrace.torch._load import load, load_into
    from headrace.torch._pretrained.load import from_pretrained
    from headrace.torch._pretrained.save import save_pretrained
    from headrace.torch._reader import Reader
    from headrace.torch._save import save
    from headrace.torch._writer import SaveStats, Writer

__all__ = [
    "Checkpoints",
    "LoadStats",
    "Reader",
    "SaveStats",
    "Writer",
    "from_pretrained",
    "install",
    "iter_tensors",
    "load",
    "load_into",
    "save",
    "save_pretrained",
]
