"""Every name of vLLM that Headrace uses or wraps. One that is gone fails here, by name."""

from typing import Any

import vllm

from headrace._errors import needs_internals

with needs_internals("vLLM", vllm.__version__):
    from vllm.assets.base import get_cache_dir
    from vllm.config import ModelConfig, VllmConfig, get_current_vllm_config
    from vllm.distributed import get_tp_group, get_world_group, in_single_pp_stage
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader import register_model_loader
    from vllm.model_executor.model_loader.base_loader import _has_online_quant as quantizes_online
    from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
    from vllm.transformers_utils.config import _SAFETENSORS_TO_TORCH_DTYPE as SAFETENSORS_DTYPES

    # Each is a class and a method of it.
    MAKE_CONFIG = (EngineArgs, "create_engine_config"), (EngineArgs, "create_model_config")
    PULL_FILES = ModelConfig, "maybe_pull_model_tokenizer_for_runai"
    CHECK_LOAD_FORMAT = VllmConfig, "try_verify_and_update_config"
    _OVERRIDDEN = (DefaultModelLoader, "get_all_weights"), (DefaultModelLoader, "load_weights")
    _place: tuple[Any, str]
    for _place in (*MAKE_CONFIG, PULL_FILES, CHECK_LOAD_FORMAT, *_OVERRIDDEN):
        getattr(*_place)

__all__ = [
    "CHECK_LOAD_FORMAT",
    "MAKE_CONFIG",
    "PULL_FILES",
    "SAFETENSORS_DTYPES",
    "DefaultModelLoader",
    "get_cache_dir",
    "loading_group",
    "quantizes_online",
    "register_model_loader",
]


def loading_group() -> Any:
    """The gloo group of the ranks that load the current model at the same time."""
    # A draft model lives on one pipeline stage, and elastic replicas start at different times.
    apart = in_single_pp_stage() or get_current_vllm_config().parallel_config.enable_elastic_ep
    return (get_tp_group() if apart else get_world_group()).cpu_group
