"""How an object is matched with the rule that translates it, and what rules have in common.

A rule is a function of the form that the image has, and of the object's attributes by name. It
returns steps, or the image's new form. So an attribute that the rule does not name, as a later
release or a user may add, keeps the object in Python.
"""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace import steps
from headrace._errors import UsageError
from headrace._images.step import AmountLike, Step

Triple = tuple[float, ...]


class Unsupported(Exception):
    """No native step does just what the object does. Its argument names the part at fault."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def triple(values: Any) -> Triple:
    values = values.tolist() if hasattr(values, "tolist") else values
    values = list(values) if isinstance(values, Sequence) else [values]
    require(len(values) in (1, 3) and all(isinstance(each, int | float) for each in values))
    return tuple(values * (3 // len(values)))


@dataclasses.dataclass(frozen=True)
class Erasure:
    """Random erasing, with `value` and `noise` in the units of the form that holds it."""

    p: float
    scale: Sequence[float]
    ratio: Sequence[float]
    value: Triple
    noise: Triple
    per_pixel: bool = True
    count: AmountLike = 1

    def as_step(self) -> Step:
        settings = vars(self).copy()
        del settings["p"]
        return steps.random_apply(steps.erase(**settings), self.p)


@dataclasses.dataclass(frozen=True)
class Form:
    """What the image would be at some point if the transform ran in Python.

    Native steps always work on levels, and the rest is done when the image is written out.
    """

    kind: str = "pil"
    """Or "tensor", or "image" for torchvision's tv_tensors.Image."""
    dtype: str = "uint8"
    mean: Triple = (0, 0, 0)
    std: Triple = (1, 1, 1)
    """Floats are (level / 255 - mean) / std."""
    erasures: tuple[Erasure, ...] = ()
    expects_tensor: bool = False
    """A step that only acts on tensors has passed a Pillow image by."""

    @property
    def is_tensor(self) -> bool:
        return self.kind != "pil"

    @property
    def is_levels(self) -> bool:
        return self.dtype == "uint8"

    def changed(self, **changes: Any) -> "Form":
        return dataclasses.replace(self, **changes)

    def normalized(self, mean: Triple, std: Triple) -> "Form":
        require(self.dtype == "float32" and min(std) > 0)
        erasures = tuple(
            dataclasses.replace(
                erasure,
                value=tuple((v - m) / s for v, m, s in zip(erasure.value, mean, std, strict=True)),
                noise=tuple(n / s for n, s in zip(erasure.noise, std, strict=True)),
            )
            for erasure in self.erasures
        )
        return self.changed(
            mean=tuple(a + m * s for a, m, s in zip(self.mean, mean, self.std, strict=True)),
            std=tuple(a * s for a, s in zip(self.std, std, strict=True)),
            erasures=erasures,
        )

    def converted(self, dtype: Any, scale: bool) -> "Form":
        name = str(dtype).removeprefix("torch.")
        require(self.is_tensor)
        if name == self.dtype:
            return self
        require(name in ("float32", "bfloat16") and self.dtype != "bfloat16")
        form = self
        if self.is_levels:
            form = self.changed(dtype="float32", std=(1 / 255,) * 3)
            if scale:
                form = form.normalized((0,) * 3, (255,) * 3).changed(std=(1,) * 3)
        return form.changed(dtype=name)

    def erased(self, erasure: Erasure) -> "Form":
        require(self.is_tensor and (not self.is_levels or not any(erasure.noise)))
        erasure.as_step()
        return self.changed(erasures=(*self.erasures, erasure))


Rule = Callable[..., Any]


def on_floats(rule: Rule) -> Rule:
    """Marks a rule whose steps give the same before the image turns into floats as after."""
    rule.on_floats = True  # type: ignore[attr-defined]
    return rule


@dataclasses.dataclass
class Nested:
    """What a container's rule returns: how to `combine` the steps of each of its `items`."""

    items: Sequence[Any]
    combine: Callable[[list[Step]], Step] | None = None
    """None runs them in turn."""


def name_of(item: Any) -> str:
    return item.__name__ if inspect.isroutine(item) else type(item).__name__


def in_turn(parts: Sequence[Step]) -> Step:
    return parts[0] if len(parts) == 1 else steps.random_apply(parts, 1)


def _attributes(item: Any) -> dict[str, Any]:
    attributes = dict(vars(item))
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(item, torch.nn.Module):
        require(not any(value for name, value in attributes.items() if name.endswith("_hooks")))
        for name in vars(torch.nn.Module()):
            attributes.pop(name, None)
        children = item._modules
        attributes |= {"transforms": list(item)} if type(item) is torch.nn.Sequential else children
    # torchvision's v2 keeps some arguments twice, and uses the private copy.
    private = [name for name in attributes if name.startswith("_")]
    copies = {name[1:]: attributes.pop(name) for name in private}
    return attributes | copies


class Rules:
    """Rules by the full name of the class that each translates."""

    def __init__(self, rules: dict[str, Rule]) -> None:
        self._rules = rules

    def _apply(self, item: Any, form: Form) -> tuple[Rule, Any]:
        kind = type(item)
        rule = self._rules.get(f"{kind.__module__}.{kind.__qualname__}")
        if rule is None or getattr(sys.modules[kind.__module__], kind.__name__) is not kind:
            raise Unsupported
        signature = inspect.signature(rule)
        arguments = _attributes(item) | ({"self": item} if "self" in signature.parameters else {})
        try:
            signature.bind(form, **arguments)
        except TypeError:
            raise Unsupported from None
        try:
            return rule, rule(form, **arguments)
        except UsageError:  # Past what the native step takes.
            raise Unsupported from None

    def flatten(self, item: Any) -> Iterator[Any]:
        """The items of a Compose, however deep."""
        if type(item).__name__ in ("Compose", "Sequential"):
            try:
                items = self._apply(item, Form())[1].items
            except Unsupported:
                pass
            else:
                yield from (inner for each in items for inner in self.flatten(each))
                return
        yield item

    def translate(self, item: Any, form: Form) -> tuple[list[Step], Form]:
        """The steps that do what `item` does to an image of this form, and its form afterwards."""
        rule, result = self._apply(item, form)
        if isinstance(result, Form):
            return [], result
        if isinstance(result, Nested):
            return self._translate_nested(result, form)
        made, after = result if isinstance(result, tuple) else (result, form)
        require(not form.erasures and (form.is_levels or hasattr(rule, "on_floats")))
        made = made if isinstance(made, list) else [made]
        return [Step("as_tensor", made)] if form.is_tensor else made, after

    def _translate_nested(self, nested: Nested, form: Form) -> tuple[list[Step], Form]:
        parts = []
        for item in nested.items:
            try:
                made, after = self.translate(item, form)
                require(after == form)
            except Unsupported as error:
                raise Unsupported(*error.args or [name_of(item)]) from None
            parts.append(in_turn(made))
        try:
            return parts if nested.combine is None else [nested.combine(parts)], form
        except UsageError:
            raise Unsupported from None


PILLOW_INTERPOLATIONS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


def interpolation_name(mode: Any) -> str:
    """From Pillow's number, torchvision's enum, or its text."""
    if isinstance(mode, int):
        require(0 <= mode < len(PILLOW_INTERPOLATIONS))
        return PILLOW_INTERPOLATIONS[mode]
    return getattr(mode, "value", mode)


def resizing(form: Form, mode: Any, antialias: bool | None = True, owner: Any = None) -> str:
    name = interpolation_name(mode)
    if form.is_tensor and name not in ("nearest", "nearest-exact"):
        # Floats keep what a bicubic filter overshoots, and only v2 resizes levels as levels.
        clips = form.is_levels and type(owner).__module__.startswith("torchvision.transforms.v2")
        require(antialias and (name == "bilinear" or (name == "bicubic" and clips)))
    return name


def fill_levels(form: Form, fill: Any) -> Any:
    if isinstance(fill, dict):
        mine = {"pil": "PIL.Image", "tensor": "torch", "image": "torchvision.tv_tensors._image"}
        keys = [key for key in fill if getattr(key, "__module__", None) == mine[form.kind]]
        require(keys or "others" in fill)
        fill = fill[keys[0] if keys else "others"]
    return None if fill is None else [int(level) for level in triple(fill)]
