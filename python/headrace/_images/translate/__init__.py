"""Turns torchvision's and timm's transform objects into native steps, without importing either."""

from typing import Any

from headrace._images.translate import timm, torchvision
from headrace._images.translate.rules import Form, Rules, Unsupported

RULES = Rules(torchvision.RULES | timm.RULES)

__all__ = ["RULES", "Form", "Unsupported", "is_from_torch"]


def is_from_torch(item: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(item).__mro__}
    return not packages.isdisjoint({"torch", "torchvision", "timm"})
