"""Turns tensors into the targets of the core."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from headrace import _core
from headrace._errors import UsageError
from headrace._load import LoadGroup, LoadStats, Target
from headrace.torch import _staging
from headrace.torch._staging import Staged, Stager, copy_tile, part_of


class Stored(NamedTuple):
    """A stored tensor, as torch sees it."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    packing: int = 1  # Stored elements in each of torch's, along the last dimension.

    def unpacked(self, sizes: Sequence[int]) -> Sequence[int]:
        return sizes if self.packing == 1 else (*sizes[:-1], sizes[-1] * self.packing)

    def packed(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes) if self.packing == 1 else (*sizes[:-1], sizes[-1] // self.packing)


def describe(checkpoint: _core.Checkpoint, name: str) -> Stored:
    info = checkpoint.tensors[name]
    packing = 2 if info.dtype == "float4_e2m1fn" else 1
    dtype = getattr(torch, info.dtype if packing == 1 else f"{info.dtype}_x2", None)
    if dtype is None or (packing != 1 and info.shape[-1] % packing):
        raise UsageError(
            f"{checkpoint.url}: '{name}' is {info.dtype} {list(info.shape)}, which torch "
            f"{torch.__version__} cannot hold; leave it out of the keys to load"
        )
    stored = Stored(name, dtype, info.shape, packing)
    return stored if packing == 1 else stored._replace(shape=stored.packed(info.shape))


def _problem_with(tensor: torch.Tensor) -> str | None:
    if tensor.is_meta:
        return "is on the meta device; give it memory first, as with Module.to_empty"
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        return "is sparse, quantized or nested; give a dense tensor"
    if any(n > 1 and step == 0 for n, step in zip(tensor.shape, tensor.stride(), strict=True)):
        return "is expanded, so its elements share memory; give a clone"
    if type(tensor) is torch.Tensor and tensor.untyped_storage().nbytes() == 0:
        return "has had its storage freed; give it memory first"
    return None


def _takes_stored_bytes(tensor: torch.Tensor, stored: Stored) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and not _staging.forced
        and tensor.dtype == stored.dtype
        and not (tensor.is_conj() or tensor.is_neg())
        and (stored.packing == 1 or tensor.is_contiguous())
    )


class Targets:
    """What one rank loads from a checkpoint."""

    def __init__(self, checkpoint: _core.Checkpoint) -> None:
        self.checkpoint = checkpoint
        self._targets: list[Target] = []
        self._in_place: list[torch.Tensor] = []
        self._staged: dict[int, Staged] = {}
        self._gpus: set[torch.device] = set()
        self._gathers = False

    def add(self, stored: Stored, origin: Sequence[int], tensor: torch.Tensor) -> None:
        """`tensor` gets the box of its own shape at `origin`."""
        if tensor.numel() == 0:
            return
        tensor = tensor.detach()
        if problem := _problem_with(tensor):
            raise UsageError(f"the tensor for '{stored.name}' {problem}")
        if _takes_stored_bytes(tensor, stored):
            strides = () if tensor.is_contiguous() else tensor.stride()
            self._in_place.append(tensor)
            self._append(stored, origin, tensor.shape, tensor.data_ptr(), strides)
            return

        def write(tile: torch.Tensor, at: Sequence[int]) -> None:
            offsets = (a - b for a, b in zip(at, origin, strict=True))
            copy_tile(tile, part_of(tensor, offsets, tile.shape))

        is_flat = type(tensor) is torch.Tensor and tensor.is_contiguous()
        staged = Staged(stored.dtype, stored.packing, write, tensor.view(-1) if is_flat else None)
        self._stage(stored, origin, tensor.shape, staged, tensor.device)

    def add_staged(
        self,
        stored: Stored,
        origin: Sequence[int],
        shape: Sequence[int],
        write: Callable[[torch.Tensor, Sequence[int]], None],
        device: torch.device,
    ) -> None:
        """`write` gets the tiles of a box, and may keep them until it can give `device` all."""
        self._gathers = True
        self._stage(stored, origin, shape, Staged(stored.dtype, stored.packing, write), device)

    def _stage(
        self,
        stored: Stored,
        origin: Sequence[int],
        shape: Sequence[int],
        staged: Staged,
        device: torch.device,
    ) -> None:
        if device.type == "cuda":
            self._gpus.add(device)
        self._staged[len(self._targets)] = staged
        self._append(stored, origin, shape, None, (), staged.flat is not None)

    def _append(
        self,
        stored: Stored,
        origin: Sequence[int],
        shape: Sequence[int],
        address: int | None,
        strides: Sequence[int],
        flat: bool = False,
    ) -> None:
        box = stored.unpacked(tuple(origin)), stored.unpacked(tuple(shape))
        self._targets.append(Target(stored.name, *box, address, strides, flat))

    def load(self, load_group: LoadGroup, options: _core.LoadOptions) -> LoadStats:
        with load_group.preparing():
            stager = Stager(self._staged, self._gpus, self._gathers) if self._staged else None
            # As any change in place does, so that a pending backward pass notices.
            torch.autograd.graph.increment_version(self._in_place)
        return load_group.load(self.checkpoint, self._targets, options, stager)
