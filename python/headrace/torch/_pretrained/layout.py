"""Which tensors a model's files hold, and which of its parameters each is made from."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode

from headrace._errors import UsageError
from headrace.torch._pretrained.internals import (
    kept_dtypes,
    names_not_saved,
    tied_names,
    to_stored_layout,
)
from headrace.torch._shards import memory_of
from headrace.torch._sources import is_dense

_CASTABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


class _Origins(TorchFunctionMode):
    """Follows named tensors through torch's functions."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        # Each is kept alive, so that its id stays its own.
        self._known = {id(tensor): (tensor, {name}) for name, tensor in tensors.items()}

    def of(self, tensor: torch.Tensor) -> set[str]:
        return self._known.setdefault(id(tensor), (tensor, set()))[1]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        given = _tensors_in([args, list((kwargs or {}).values())])
        names = set().union(*map(self.of, given))
        for tensor in _tensors_in(args[0] if func is torch.Tensor.__setitem__ else result):
            self.of(tensor).update(names)
        return result


class StoredTensor(NamedTuple):
    nbytes: int
    sources: list[str]  # Names in the model's state.
    is_converted: bool  # Otherwise it is its one source, perhaps renamed.


def _state_of(model: Any) -> dict[str, torch.Tensor]:
    """Without the second name of a tied parameter, and without the marks of torch.compile."""
    state = {name.replace("_orig_mod.", ""): value for name, value in model.state_dict().items()}
    twins = {
        name
        for name, first in tied_names(model).items()
        if name in state and first in state and memory_of(state[name]) == memory_of(state[first])
    }
    for name in twins | names_not_saved(model):
        state.pop(name, None)
    for name, value in state.items():
        if getattr(value, "is_meta", False):
            raise UsageError(
                f"'{name}' is on the meta device, as an offloaded parameter is, so it has no "
                "values to save; load the model without offloading"
            )
        if not (is_dense(value) or isinstance(value, DTensor)):
            raise UsageError(
                f"'{name}' is a {type(value).__name__}, but only dense tensors and DTensors can "
                "be saved; use the model's own save_pretrained"
            )
    return state


def _dtypes_of(
    model: Any, state: Mapping[str, torch.Tensor], dtype: torch.dtype | None
) -> dict[str, torch.dtype]:
    """Buffers, and what transformers would load as float32, lose no precision."""
    dtypes = {name: tensor.dtype for name, tensor in state.items()}
    if dtype is None:
        return dtypes
    if dtype not in _CASTABLE:
        raise UsageError(f"dtype is {dtype!r}, but must be one of {', '.join(map(str, _CASTABLE))}")
    kept = [re.compile(glob.replace("*", ".*")) for glob in kept_dtypes(model, dtype)]
    for name, _ in model.named_parameters(remove_duplicate=False):
        name = name.replace("_orig_mod.", "")
        if dtypes.get(name) in _CASTABLE and not any(glob.search(name) for glob in kept):
            dtypes[name] = dtype
    return dtypes


class Layout:
    """transformers renames and fuses tensors while it loads, and undoes that to save. Doing so on
    the meta device tells what a shard needs, so that no more than that is ever gathered.
    """

    def __init__(self, model: Any, dtype: torch.dtype | None) -> None:
        self._model = model
        self.state = _state_of(model)
        self.dtypes = _dtypes_of(model, self.state, dtype)
        empty = {
            name: torch.empty(tensor.shape, dtype=self.dtypes[name], device="meta")
            for name, tensor in self.state.items()
        }
        with _Origins(empty) as origins:
            stored = to_stored_layout(model, empty)
        unchanged = {id(tensor): name for name, tensor in empty.items()}
        self.stored = {
            name: StoredTensor(tensor.nbytes, [unchanged[id(tensor)]], False)
            if id(tensor) in unchanged
            else StoredTensor(tensor.nbytes, sorted(origins.of(tensor)), True)
            for name, tensor in stored.items()
        }

    def sources_of(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(source for name in names for source in self.stored[name].sources))

    def make(
        self, names: Sequence[str], sources: Mapping[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        """The stored tensors `names`, from the whole tensors that `sources_of` names."""
        needed = self.sources_of([name for name in names if self.stored[name].is_converted])
        made = to_stored_layout(self._model, {name: sources[name] for name in needed})
        tensors = {}
        for name in names:
            nbytes, origins, is_converted = self.stored[name]
            tensor = made.get(name) if is_converted else sources[origins[0]]
            if tensor is None or tensor.nbytes != nbytes:
                raise UsageError(
                    f"transformers makes '{name}' only from the whole model, not from "
                    f"{', '.join(origins)}; use the model's own save_pretrained"
                )
            tensors[name] = tensor
        return tensors
