"""Runs the parts of a transform that have no native step, on the decoding threads."""

import contextlib
import dataclasses
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._errors import InvalidDataError, needs_extra
from headrace._images.step import Step
from headrace._images.translate import Form
from headrace._images.translate.rules import name_of


@dataclasses.dataclass(frozen=True)
class Part:
    """One array of a row."""

    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"

    @property
    def nbytes(self) -> int:
        itemsize = 2 if self.dtype == "bfloat16" else np.dtype(self.dtype).itemsize
        return itemsize * int(np.prod(self.shape))


def map_leaves(function: Any, tree: Any) -> Any:
    """Through lists, tuples and dicts. A tuple becomes a list, as torch's DataLoader makes it."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_leaves(function, each) for each in tree]
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_pillow(value: Any) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def _as_array(value: Any) -> Any:
    if _is_pillow(value):
        return np.atleast_3d(np.asarray(value)).transpose(2, 0, 1)
    if is_tensor(value):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise InvalidDataError(f"the transform gives a {type(value).__name__}, not numbers")
    return array


def describe(value: Any) -> Part:
    array = _as_array(value)
    return Part(tuple(array.shape), str(array.dtype).removeprefix("torch."))


def bytes_of(value: Any) -> NDArray[np.uint8]:
    array = _as_array(value)
    if is_tensor(array):
        return array.detach().cpu().contiguous().view(-1).view(sys.modules["torch"].uint8).numpy()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def form_of(value: Any) -> Form | None:
    """That of an image which native steps can go on with."""
    if _is_pillow(value):
        return Form() if value.mode == "RGB" else None
    if is_tensor(value) and describe(value) == Part((3, *value.shape[-2:]), "uint8"):
        return {"Tensor": Form("tensor"), "Image": Form("image")}.get(type(value).__name__)
    return None


def packed_rgb(image: Any) -> NDArray[np.uint8]:
    return np.ascontiguousarray(image.permute(1, 2, 0).cpu() if is_tensor(image) else image)


def as_image(memory: bytearray, height: int, width: int, form: Form) -> Any:
    """`memory` has channels last for Pillow, and first for torch."""
    if not form.is_tensor:
        with needs_extra("pillow"):
            from PIL import Image
        return Image.frombytes("RGB", (width, height), memory)
    import torch

    tensor = torch.frombuffer(memory, dtype=getattr(torch, form.dtype)).view(3, height, width)
    if form.kind == "tensor":
        return tensor
    from torchvision import tv_tensors

    return tv_tensors.Image(tensor)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    if "torch" not in sys.modules:
        yield
        return
    from headrace._images.torch_random import OwnGenerator

    with OwnGenerator(seed):
        yield


@contextlib.contextmanager
def _on_this_thread_alone() -> Iterator[None]:
    if "torch" not in sys.modules:
        yield
        return
    from headrace._torch_threads import threads_at_most

    with threads_at_most(1):
        yield


def run_items(items: Sequence[Any], image: Any, seed: int) -> Any:
    with _seeded(seed):
        for item in items:
            if isinstance(item, Step):
                raise InvalidDataError(
                    f"{item} takes an RGB image of levels, but the step before gives none"
                )
            try:
                image = item(image)
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                raise InvalidDataError(
                    f"{name_of(item)} raised {type(error).__name__}: {error} "
                    f"({frame.filename}, line {frame.lineno})"
                ) from error
    return image


@dataclasses.dataclass(eq=False)
class PythonCall:
    """One item that runs in Python, as the core calls it.

    If it gives an image of the form `resumes`, the native steps go on. Otherwise `rest`, the items
    after it, run here too, and must give arrays like `parts`.
    """

    item: Any
    rest: Sequence[Any]
    takes: Form
    resumes: Form | None
    names: list[str]
    """The program's list of what has run in Python."""
    parts: Any = None

    @_on_this_thread_alone()
    def __call__(self, memory: bytearray, height: int, width: int, seed: int) -> Any:
        image = run_items([self.item], as_image(memory, height, width, self.takes), seed)
        if self.resumes is not None:
            if form_of(image) == self.resumes:
                return packed_rgb(image)
            self.names += [name for name in map(name_of, self.rest) if name not in self.names]
        result = run_items(self.rest, image, seed ^ 1)
        if (found := map_leaves(describe, result)) != self.parts:
            raise InvalidDataError(
                f"the transform gives {map_leaves(str, found)} for it, but the batch holds "
                f"{map_leaves(str, self.parts)}; make every image the same shape and type"
            )
        # In the order of `parts`, which a dict need not have.
        return [bytes_of(each) for each in _in_order(result, self.parts)]


def _in_order(tree: Any, like: Any) -> list[Any]:
    if isinstance(like, Part):
        return [tree]
    keys = like if isinstance(like, dict) else range(len(like))
    return [leaf for key in keys for leaf in _in_order(tree[key], like[key])]
