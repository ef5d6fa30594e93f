"""Keeps Python steps that use torch from disturbing the training thread, and each other."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_DRAWS = {
    *("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson"),
    *("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "log_normal_", "cauchy_"),
    *("geometric_", "binomial", "_sample_dirichlet", "_standard_gamma"),
}
_DRAWS_LIKE = {"rand_like": "uniform_", "randn_like": "normal_"}


class OwnGenerator(TorchFunctionMode):
    """On this thread only, torch draws from `seed` instead of from its global generator."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", None)
        if kwargs.get("generator") is None:
            if name in _DRAWS_LIKE:
                empty = torch.empty_like(*args, **kwargs)
                return getattr(empty, _DRAWS_LIKE[name])(generator=self._generator)
            if name in _DRAWS and not any(isinstance(each, torch.Generator) for each in args):
                kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)
