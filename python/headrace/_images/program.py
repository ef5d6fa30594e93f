"""Turns whatever is given as a transform into the core's, and its output into arrays."""

import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace import _core
from headrace._errors import InvalidDataError, UsageError, needs_extra
from headrace._images import python_steps
from headrace._images.python_steps import Part, PythonCall, leaves, map_leaves
from headrace._images.step import Step
from headrace._images.transforms import Compose, Decoding, Transform, Views, native_of
from headrace._images.translate import RULES, Form, Unsupported, is_from_torch
from headrace._images.translate.rules import in_turn, name_of
from headrace._log import logger

Size = tuple[int, int]

# A transform is tried on images of these heights and widths, to learn what it gives.
TRIAL_SIZES = ((375, 500), (517, 333))


@dataclasses.dataclass
class View:
    """One transform of the decoded image."""

    native: _core.Transform
    parts: Any
    """A `Part`, or lists and dicts of them."""
    settings: Decoding
    tensors: bool = False
    python_ops: list[str] = dataclasses.field(default_factory=list)
    calls: list[PythonCall] = dataclasses.field(default_factory=list)
    """The core holds these weakly, so that a cycle through a user's step can be collected."""


def _format(form: Form, size: Size = (1, 1), layout: str = "NCHW", **rest: Any) -> _core.Transform:
    settings = {"mean": form.mean, "std": form.std, "dtype": form.dtype, "layout": layout}
    return native_of("Compose", size, dataclasses.asdict(Decoding()) | settings | rest)


def _trial_image(size: Size, form: Form) -> Any:
    levels = np.random.default_rng(0).integers(0, 256, 3 * size[0] * size[1], np.uint8)
    if form.is_levels:
        return python_steps.as_image(bytearray(levels), *size, form)
    import torch

    values = (torch.from_numpy(levels).view(3, -1).T / 255 - torch.tensor(form.mean)).T
    values = (values / torch.tensor(form.std)[:, None]).to(getattr(torch, form.dtype))
    return python_steps.as_image(
        bytearray(values.contiguous().view(torch.uint8).numpy()), *size, form
    )


class _Builder:
    """Goes through a transform's items for an image of one size and form."""

    def __init__(self, transform: Any, size: Size, form: Form) -> None:
        self._ours = transform if isinstance(transform, Compose) else None
        given = transform.steps if self._ours else [transform]
        self._items = [item for each in given for item in RULES.flatten(each)]
        self._size = size
        self._form = form
        self._steps: list[_core.Step] = []
        self._measured = 0
        self._names: list[str] = []
        self._calls: list[PythonCall] = []
        self._tensors = any(map(is_from_torch, [*given, *self._items]))

    def build(self) -> View:
        for place, item in enumerate(self._items):
            try:
                self._translate(item)
            except Unsupported as error:
                self._names.append(name_of(item) + "".join(f"({each})" for each in error.args))
                if (view := self._call(item, self._items[place + 1 :])) is not None:
                    return view
        return self._finish_natively()

    def _translate(self, item: Any) -> None:
        if isinstance(item, Step):
            if not self._form.is_levels or self._form.erasures:
                raise UsageError(f"{item} comes after the image has become floats; move it up")
            made = [item]
        elif isinstance(item, Transform | Compose | Views) or not callable(item):
            raise UsageError(
                f"a {type(item).__name__} is not a step of a transform; give torchvision's or "
                "timm's transforms, those of headrace.steps, or a function of the image"
            )
        else:
            made, self._form = RULES.translate(item, self._form)
        self._steps += [step._native for step in made]

    def _write_out(self) -> None:
        """Adds what is due before the image leaves the native steps, and finds its size."""
        self._steps += [erasure.as_step()._native for erasure in self._form.erasures]
        self._size = _core.Step.size_after(self._steps[self._measured :], self._size)

    def _call(self, item: Any, rest: Sequence[Any]) -> View | None:
        """Returns the view if the rest must run in Python too."""
        self._write_out()
        takes = self._form
        image = python_steps.run_items([item], _trial_image(self._size, takes), 0)
        resumes = python_steps.form_of(image)
        self._calls.append(PythonCall(item, rest, takes, resumes, self._names))
        handed = _format(takes, layout="NCHW" if takes.is_tensor else "NHWC")
        self._steps.append(_core.Step.call(handed, weakref.proxy(self._calls[-1])))
        self._measured = len(self._steps)
        if resumes is not None:
            self._tensors |= resumes.is_tensor
            self._form = resumes
            self._size = python_steps.packed_rgb(image).shape[:2]
            return None
        self._names += map(name_of, rest)
        result = python_steps.run_items(rest, image, 0)
        self._tensors |= any(map(python_steps.is_tensor, leaves(result)))
        self._refuse_output_settings(
            "a Python step gives the result", "mean", "std", "dtype", "layout"
        )
        parts = map_leaves(python_steps.describe, result)
        sizes = [part.nbytes for part in leaves(parts)]
        if not sum(sizes):
            raise InvalidDataError("the transform gives no numbers")
        return self._view(parts, Form(), (1, 1), call_bytes=sizes)

    def _refuse_output_settings(self, reason: str, *names: str) -> None:
        for name in names:
            if self._ours and getattr(self._ours, name) is not None:
                raise UsageError(f"Compose cannot apply {name}, since {reason}; leave it out")

    def _finish_natively(self) -> View:
        self._write_out()
        form = self._form
        if form.is_tensor:
            self._refuse_output_settings("a step has made a tensor", "mean", "std", "dtype")
        elif form.expects_tensor:
            raise InvalidDataError("ToDtype is given a Pillow image")
        elif self._ours:
            form = Form(**self._ours._output())
        layout = (self._ours and self._ours.layout) or "NCHW"
        shape = (*self._size, 3) if layout.upper() == "NHWC" else (3, *self._size)
        return self._view(Part(shape, form.dtype), form, self._size, layout=layout)

    def _view(self, parts: Any, form: Form, size: Size, **rest: Any) -> View:
        settings = self._ours._decoding() if self._ours else Decoding()
        steps = self._steps or [in_turn([])._native]
        native = _format(form, size, steps=steps, **dataclasses.asdict(settings), **rest)
        for call in self._calls:
            call.parts = parts
        return View(native, parts, settings, self._tensors, self._names, self._calls)


def _build(transform: Any, size: Size) -> View:
    """For a Pillow image, as datasets give, unless the transform only takes a tensor."""
    try:
        return _Builder(transform, size, Form()).build()
    except InvalidDataError as error:
        try:
            if "torch" in sys.modules:
                return _Builder(transform, size, Form("tensor")).build()
        except (InvalidDataError, UsageError):
            pass
        raise error from error.__cause__


def _view_of(transform: Any, first_size: Callable[[], Size]) -> View:
    if isinstance(transform, Transform):
        part = Part(transform.shape, transform.dtype)
        return View(transform._native(), part, transform._decoding())
    try:
        one, other = (_build(transform, size) for size in TRIAL_SIZES)
        if one.parts == other.parts:
            return one
    except InvalidDataError:
        pass
    # It suits only some sizes, or keeps them, which is fine for images that all have one.
    height, width = first_size()
    try:
        return _build(transform, (height, width))
    except InvalidDataError as error:
        raise UsageError(
            f"the transform fails on an image of {width} x {height} pixels: {error}"
        ) from error.__cause__


class Program:
    """A transform, ready for the core.

    `decode_first` runs a transform of the core on the first image. It is called only if the shape
    of the result depends on that of the image.
    """

    def __init__(self, transform: Any, decode_first: Callable[[_core.Transform], object]) -> None:
        given = transform.views if isinstance(transform, Views) else [transform]
        first_size = functools.cache(lambda: _size_of_first(given[0], decode_first))
        distinct = {id(each): each for each in given}
        built = {key: _view_of(each, first_size) for key, each in distinct.items()}
        self._views = [built[id(each)] for each in given]
        self.tensors = any(view.tensors for view in self._views)
        self.native, self.parts = self._views[0].native, self._views[0].parts
        if isinstance(transform, Views):
            chosen = {view.settings for view in self._views} - {Decoding()} or {Decoding()}
            if len(chosen) > 1:
                raise UsageError(
                    "views share one decode, but differ in exif_orientation, scaled_decode or "
                    "max_pixels; set those on one view, or alike"
                )
            natives = [view.native for view in self._views]
            self.native = _format(Form(), views=natives, **dataclasses.asdict(chosen.pop()))
            self.parts = [view.parts for view in self._views]
        self._offsets = self.native.offsets

    @property
    def python_ops(self) -> list[str]:
        return list(dict.fromkeys(name for view in self._views for name in view.python_ops))

    def split(self, memory: Any, rows: int) -> Any:
        """Arrays over the flat bytes of a batch, which are a NumPy array or a tensor."""
        offsets = iter(self._offsets)

        def array(part: Part) -> Any:
            flat = memory[rows * next(offsets) :][: rows * part.nbytes]
            return flat.view(_dtype_for(memory, part.dtype)).reshape(rows, *part.shape)

        return map_leaves(array, self.parts)


def log_python_ops(names: Sequence[str]) -> None:
    if names:
        logger.warning(
            "these parts of the transform have no native step, and run in Python on each image, "
            "which is slower: %s",
            ", ".join(names),
        )


def as_numpy(array: Any) -> Any:
    """Of an array or a CPU tensor of a batch, without a copy."""
    if not python_steps.is_tensor(array):
        return array
    flat = python_steps.bytes_of(array)
    return flat.view(_dtype_for(flat, python_steps.describe(array).dtype)).reshape(array.shape)


def _dtype_for(memory: Any, name: str) -> Any:
    if python_steps.is_tensor(memory):
        import torch

        return getattr(torch, name)
    if name != "bfloat16":
        return np.dtype(name)
    with needs_extra("bfloat16"):
        import ml_dtypes
    return np.dtype(ml_dtypes.bfloat16)


def _size_of_first(transform: Any, decode_first: Callable[[_core.Transform], object]) -> Size:
    sizes = [TRIAL_SIZES[0]]  # In case there is no image.

    def note(memory: bytearray, height: int, width: int, seed: int) -> Any:
        sizes.append((height, width))
        return [np.zeros(1, np.uint8)]

    settings = transform._decoding() if isinstance(transform, Decoding) else Decoding()
    step = _core.Step.call(_format(Form()), note)
    decode_first(_format(Form(), steps=[step], call_bytes=[1], **dataclasses.asdict(settings)))
    return sizes[-1]
