"""Records the copies that a model's weight loaders make from deferred tensors.

The model runs its own code once, and sees what it would see with real tensors. Two rules give that:
an operation that cannot be recorded gets real values, and a recorded copy is made before anything
reads or writes its destination.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from headrace.torch._allocate import prefer_huge_pages
from headrace.torch._internals import TorchDispatchMode
from headrace.torch._targets import Targets
from headrace.vllm._deferred import RAW_ACCESS, Deferred, WeightReader, with_values
from headrace.vllm._geometry import Region, as_box
from headrace.vllm._pending import Copy, PendingCopies

aten = torch.ops.aten

# The views that choose elements by index, whatever the strides.
_VIEWS = {
    *(aten.slice.Tensor, aten.select.int, aten.alias.default, aten.detach.default),
    *(aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int),
    *(aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
    *(aten.t.default, aten.transpose.int, aten.permute.default, aten.expand.default),
    *(aten.view.default, aten._unsafe_view.default),
}
_RAW_ACCESS = {getattr(torch.Tensor, name) for name in RAW_ACCESS}
_SET_DATA = torch.Tensor.data.__set__  # type: ignore[attr-defined]
# Up to this size, a request's latency costs more than reading the other ranks' parts too.
_SMALL_TENSOR = 1 << 20


def _tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def _has_plain_memory(tensor: torch.Tensor) -> bool:
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_quantized or tensor.is_nested)
    )


def _is_unread(tensor: Any) -> bool:
    return isinstance(tensor, Deferred) and tensor.weight.value is None


def _view(tensor: Deferred, func: Any, args: Any, kwargs: Any) -> Any:
    layouts = func(tensor.layout_of, *args, **kwargs)
    try:
        same = tensor.source is tensor.layout_of
        sources = layouts if same else func(tensor.source, *args, **kwargs)
    except RuntimeError:  # Only a copy's own memory has this view.
        return NotImplemented

    def compute(part: int | None) -> torch.Tensor:
        result = func(tensor.value, *args, **kwargs)
        return result if part is None else result[part]

    def deferred(layout: torch.Tensor, source: torch.Tensor, part: int | None) -> Deferred:
        make = functools.partial(compute, part)
        return Deferred(tensor.weight, layout, tensor.device, source, tensor.changes, make)

    if isinstance(layouts, torch.Tensor):
        return deferred(layouts, sources, None)
    return [deferred(*each) for each in zip(layouts, sources, range(len(layouts)), strict=True)]


def _reinterpret(tensor: Deferred, func: Any, args: Any, kwargs: Any) -> Any:
    layout = func(tensor.layout_of, *args)
    if layout.itemsize != tensor.itemsize:
        return NotImplemented
    changes = tensor.changes + ("reinterpret",) * (layout.dtype != tensor.dtype)
    return Deferred(
        tensor.weight,
        layout,
        tensor.device,
        tensor.source,
        changes,
        lambda: func(tensor.value, *args),
    )


def _duplicate(tensor: Deferred, func: Any, args: Any, kwargs: Any) -> Any:
    device = torch.device(kwargs.get("device") or tensor.device)
    if device.type == "meta" or kwargs.get("layout", torch.strided) != torch.strided:
        return NotImplemented
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    kept = {name: kwargs[name] for name in ("dtype", "memory_format") if name in kwargs}
    layout = torch.empty_like(tensor.layout_of, device="meta", **kept)
    changes = tensor.changes + ("convert",) * (layout.dtype != tensor.dtype)
    return Deferred(
        tensor.weight, layout, device, tensor.source, changes, lambda: func(tensor.value, **kwargs)
    )


# Each makes deferred tensors from one, or returns NotImplemented.
_DERIVE: dict[Any, Callable[[Deferred, Any, Any, Any], Any]] = {
    **dict.fromkeys(_VIEWS, _view),
    aten.view.dtype: _reinterpret,
    aten.clone.default: _duplicate,
    aten._to_copy.default: _duplicate,
}


def _plan_copy(destination: torch.Tensor, tensor: Deferred) -> Copy | None:
    """None unless the stored bytes, converted at most once, can go straight to `destination`."""
    weight, source = tensor.weight, tensor.source
    if (
        weight.series.read_back
        or not _has_plain_memory(destination)
        or destination.is_conj()
        or destination.is_neg()
        or destination.numel() != source.numel()
        or (tensor.changes and (len(tensor.changes) > 1 or tensor.dtype != destination.dtype))
    ):
        return None
    if tensor.changes == ("reinterpret",):
        destination = destination.view(weight.stored.dtype)
    if source.shape != destination.shape:
        try:
            source = source.expand(destination.shape)
        except RuntimeError:
            return None
    region = Region.of(destination)
    box = None if region.repeats_bytes() else as_box(weight.whole, source, destination)
    return box and Copy(weight.reader, weight.stored, weight.series, *box, region)


def targets_of(reader: WeightReader, copies: Iterable[Copy]) -> Targets:
    """Of those copies that come from `reader`."""
    targets = Targets(reader.checkpoint)
    for copy in copies:
        if copy.reader is reader:
            prefer_huge_pages(copy.destination, copy.region.end - copy.region.start)
            targets.add(copy.stored, copy.origin, copy.destination)
    return targets


def _copy_now(copies: list[Copy]) -> None:
    for reader in {copy.reader for copy in copies}:
        reader.load_alone(targets_of(reader, copies))
    for copy in copies:
        if math.prod(copy.stored.shape) * copy.stored.dtype.itemsize <= _SMALL_TENSOR:
            copy.series.read_back = True


class Recorder(TorchDispatchMode):
    """While it and a `RawAccessGuard` are entered, copies of deferred tensors go to `pending`."""

    def __init__(self, pending: PendingCopies) -> None:
        super().__init__()
        self._pending = pending
        self._true_views = set(_VIEWS)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DERIVE and _is_unread(args[0]):
            # A view must be an inference tensor just if its base is one.
            inference = args[0].is_inference() if func.is_view else None
            with _inference_mode(inference):
                result = _DERIVE[func](args[0], func, args[1:], kwargs)
            if result is not NotImplemented:
                return result
        elif func is aten.copy_.default and _is_unread(args[1]) and self._record(*args[:2]):
            return args[0]
        if not func.is_view:
            for tensor in filter(_has_plain_memory, _tensors_in((*args, *kwargs.values()))):
                _copy_now(self._pending.take_overlapping(tensor))
        elif func not in self._true_views:
            # In inference mode, `reshape` and `to` arrive whole; they claim to be views.
            with self:
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
            self._true_views.add(func)
        return func(*args, **kwargs)

    def _record(self, destination: torch.Tensor, tensor: Deferred) -> bool:
        if tensor.shape == destination.shape and (destination.is_meta or not tensor.numel()):
            return True
        copy = _plan_copy(destination, tensor) if tensor.numel() else None
        if copy is not None:
            earlier = self._pending.take_overlapping(destination)
            _copy_now([each for each in earlier if each.region != copy.region])
            self._pending.add(copy)
        return copy is not None


def _inference_mode(mode: bool | None) -> Any:
    unchanged = mode in (None, torch.is_inference_mode_enabled())
    return contextlib.nullcontext() if unchanged else torch.inference_mode(bool(mode))


class RawAccessGuard(TorchFunctionMode):
    """Covers the ways to a tensor's memory that a `Recorder` cannot see."""

    def __init__(self, pending: PendingCopies) -> None:
        super().__init__()
        self._pending = pending

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _RAW_ACCESS and _has_plain_memory(args[0]):
            _copy_now(self._pending.take_storage(args[0]))
        elif func == _SET_DATA:
            args = with_values(args)
        return func(*args, **(kwargs or {}))
