"""Every private name of transformers and diffusers that Headrace uses, and the hooks on them."""

import contextlib
import dataclasses
import importlib.util
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from headrace._errors import needs_extra, needs_internals
from headrace.torch._load import load
from headrace.torch._pretrained.folder import ModelFolder
from headrace.torch._pretrained.weights import LazyTensor, Settings, Weights

# from_pretrained itself changes the default dtype and torch.nn.init while it runs.
_one_at_a_time = threading.RLock()


@contextlib.contextmanager
def _transformers_internals() -> Iterator[None]:
    with needs_extra("transformers"):
        import transformers
    with needs_internals("transformers", transformers.__version__):
        yield


def _wrap(
    undo: contextlib.ExitStack, owner: Any, name: str, hook: Callable[..., Any], parameters: str
) -> None:
    """Has `hook(original, ...)` called in place of a function that starts with `parameters`."""
    original, as_stored = getattr(owner, name), inspect.getattr_static(owner, name)
    expected = parameters.split()
    if list(inspect.signature(original).parameters)[: len(expected)] != expected:
        raise AttributeError(f"{name} does not take {', '.join(expected)}")

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    setattr(owner, name, staticmethod(wrapper) if isinstance(as_stored, staticmethod) else wrapper)
    undo.callback(setattr, owner, name, as_stored)


def _spawn(
    original: Any,
    thread_pool: Any,
    tensor: Any,
    device: Any = None,
    dtype: torch.dtype | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not isinstance(tensor, LazyTensor):
        return original(thread_pool, tensor, device, dtype, *args, **kwargs)

    def job(value: LazyTensor, place: torch.device) -> torch.Tensor | None:
        return original(None, value, place, dtype, *args, **kwargs)()

    # It does without threads when it quantises or offloads, so as not to hold all tensors at once.
    return tensor.weights.plan(tensor.stored, job, device, dtype, is_bounded=thread_pool is None)


class _Hooks:
    """They pass on whatever is not about the weights of `folder`."""

    def __init__(self, folder: ModelFolder, settings: Settings) -> None:
        self._folder, self._settings = folder, settings

    def on_transformers(self, undo: contextlib.ExitStack) -> None:
        with _transformers_internals():
            from transformers import core_model_loading, modeling_utils
            from transformers.integrations import is_deepspeed_zero3_enabled
            from transformers.quantizers.quantizer_torchao import TorchAoHfQuantizer

            self._order = core_model_loading.dot_natural_key
            self._uses_zero3 = is_deepspeed_zero3_enabled
            _wrap(
                undo,
                modeling_utils.PreTrainedModel,
                "_load_pretrained_model",
                self._load_model,
                "model state_dict checkpoint_files load_config",
            )
            spawned = "thread_pool tensor device dtype"
            _wrap(undo, core_model_loading, "spawn_materialize", _spawn, spawned)
            _wrap(undo, modeling_utils, "load_state_dict", self._load_file, "checkpoint_file")
            _wrap(undo, TorchAoHfQuantizer, "set_metadata", self._set_metadata, "self")

    def on_diffusers(self, undo: contextlib.ExitStack) -> None:
        with needs_internals("diffusers", sys.modules["diffusers"].__version__):
            from diffusers.models import model_loading_utils, modeling_utils

            for module in (model_loading_utils, modeling_utils):
                _wrap(undo, module, "load_state_dict", self._load_file, "checkpoint_file")

    def _load_file(self, original: Any, checkpoint_file: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._folder.streams(checkpoint_file):
            return original(checkpoint_file, *args, **kwargs)
        given = inspect.signature(original).bind(checkpoint_file, *args, **kwargs).arguments
        [checkpoint], settings = self._folder.open([checkpoint_file]), self._settings
        device = given.get("map_location", "cpu")
        return load(checkpoint, device, flat=True, verify=settings.verify, **settings.options)

    def _set_metadata(self, original: Any, quantizer: Any, checkpoint_files: list[str]) -> None:
        if not self._folder.streams(checkpoint_files[0]):
            return original(quantizer, checkpoint_files)
        checkpoints = self._folder.open(checkpoint_files)
        quantizer.metadata = {k: text for each in checkpoints for k, text in each.metadata.items()}

    def _load_model(
        self,
        original: Any,
        model: Any,
        state_dict: Any,
        checkpoint_files: list[str] | None,
        load_config: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        is_ours = checkpoint_files and self._folder.streams(checkpoint_files[0])
        # ZeRO-3 needs real tensors, which it gets from `load_state_dict`.
        if not is_ours or (self._uses_zero3() and not load_config.is_quantized):
            return original(model, state_dict, checkpoint_files, load_config, *args, **kwargs)
        settings = self._settings
        if settings.group is None and load_config.device_mesh is not None:
            is_whole_job = load_config.device_mesh.size() == dist.get_world_size()
            settings = dataclasses.replace(
                settings, group=dist.group.WORLD if is_whole_job else None
            )
        checkpoint, *others = self._folder.open(checkpoint_files or [])
        with contextlib.closing(Weights(checkpoint, settings, self._order)) as weights:
            state_dict = weights.state_dict()
            for other in others:
                state_dict |= load(other, flat=True, verify=settings.verify, **settings.options)
            result = original(model, state_dict, None, load_config, *args, **kwargs)
            weights.finish()
        return result


@contextlib.contextmanager
def streaming(folder: ModelFolder, settings: Settings) -> Iterator[None]:
    """Meanwhile, the frameworks read the weights of `folder` through Headrace."""
    hooks = _Hooks(folder, settings)
    with _one_at_a_time, contextlib.ExitStack() as undo:
        if importlib.util.find_spec("transformers"):
            hooks.on_transformers(undo)
        if "diffusers" in sys.modules:
            hooks.on_diffusers(undo)
        yield


def to_stored_layout(model: Any, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Undoes the renaming and fusing that transformers does while it loads."""
    with _transformers_internals():
        from transformers.core_model_loading import revert_weight_conversion
    return revert_weight_conversion(model, dict(tensors))


def names_not_saved(model: Any) -> set[str]:
    with _transformers_internals():
        return set(model._keys_to_ignore_on_save or ())


def tied_names(model: Any) -> dict[str, str]:
    """For each parameter that loading ties to another, the name of that other."""
    with _transformers_internals():
        return model.all_tied_weights_keys


def is_model(model: object) -> bool:
    with needs_extra("transformers"):
        from transformers import PreTrainedModel
    return isinstance(model, PreTrainedModel)


def holds_adapters(model: Any) -> bool:
    return getattr(model, "_hf_peft_config_loaded", False) or hasattr(model, "peft_config")


def kept_dtypes(model: Any, dtype: torch.dtype) -> dict[str, torch.dtype]:
    """By glob, the parameters that keep another dtype in a model of `dtype`."""
    with _transformers_internals():
        return model._get_dtype_plan(dtype)


def save_code(model: Any, folder: str, config: Any) -> None:
    """The source files of a model that came with its own, which `config` then names."""
    with _transformers_internals():
        from transformers.dynamic_module_utils import custom_object_save

        is_remote_code = model.is_remote_code()
    if is_remote_code:
        custom_object_save(model, folder, config=config)
