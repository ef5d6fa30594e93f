"""The values that the functions of `headrace.steps` return."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from headrace import _core
from headrace._errors import UsageError


class _Made:
    """What the core's function `name` makes of `arguments`, in a form that can be pickled."""

    _maker: Any

    def __init__(self, name: str, *arguments: Any) -> None:
        self._name = name
        self._arguments = arguments
        try:
            self._native = getattr(self._maker, name)(*map(_to_native, arguments))
        except TypeError:
            raise UsageError(f"an argument has the wrong type or range in {self}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._name, *self._arguments)

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(repr, self._arguments))})"


def _to_native(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_to_native(each) for each in value]
    return value._native if isinstance(value, _Made) else value


class Step(_Made):
    """One thing that is done to an image, for `headrace.Compose`."""

    _maker = _core.Step


class Amount(_Made):
    """A distribution from which a step draws, for each image, how much it does."""

    _maker = _core.Amount

    def clamped(self, low: float, high: float) -> "Amount":
        return Amount("clamped", self, low, high)

    def scaled(self, factor: float, offset: float = 0) -> "Amount":
        """Times `factor`, plus `offset`."""
        return Amount("scaled", self, factor, offset)

    def truncated(self) -> "Amount":
        """Rounded towards zero."""
        return Amount("truncated", self)


AmountLike = float | Sequence[float] | Amount


def as_amount(value: AmountLike) -> Amount:
    if isinstance(value, Amount):
        return value
    if isinstance(value, Real):
        return Amount("fixed", value)
    if isinstance(value, list | tuple) and len(value) == 2:
        return Amount("uniform", as_amount(value[0]), as_amount(value[1]))
    raise UsageError(f"an amount is {value!r}; give a number, a lower and upper bound or an Amount")
