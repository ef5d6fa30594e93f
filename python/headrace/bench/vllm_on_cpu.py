"""Builds vLLM's models with its usual wheel and no GPU. They can be filled, but not run.

Import this before vLLM, which chooses its platform once.
"""

import os
from typing import Any
from unittest import mock

os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1")

import torch
import torch.distributed as dist
import vllm

from headrace._errors import needs_internals

with needs_internals("vLLM", vllm.__version__):
    from vllm import distributed
    from vllm.config import set_current_vllm_config as configured
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.model_executor.models import registry
    from vllm.platforms.cpu import CpuPlatform
    from vllm.utils.torch_utils import set_default_torch_dtype

    # It asks for a Triton that has a CPU backend, which only running a model needs.
    CpuPlatform.check_and_update_config = staticmethod(
        mock.patch("vllm.triton_utils.HAS_TRITON", True)(CpuPlatform.check_and_update_config)
    )
    # It inspects each architecture in a new process, which is slow, only to leave CUDA untouched.
    mock.patch.object(registry, "_run_in_subprocess", lambda inspect: inspect()).start()


def make_config(model: str, **engine_args: Any) -> Any:
    """What `vllm serve` makes of these arguments."""
    engine_args = {"skip_tokenizer_init": True, "enforce_eager": True, **engine_args}
    return EngineArgs(model, **engine_args).create_engine_config()


def form_groups(config: Any) -> None:
    """Divides torch's default group as `config` says, in place of any earlier division."""
    parallel, rank = config.parallel_config, dist.get_rank()
    with configured(config):
        distributed.destroy_model_parallel()
        distributed.init_distributed_environment(
            dist.get_world_size(), rank, local_rank=rank, backend="gloo"
        )
        distributed.ensure_model_parallel_initialized(
            parallel.tensor_parallel_size, parallel.pipeline_parallel_size
        )


def forget_model(config: Any) -> None:
    """A config holds on to layers of the model that was built from it."""
    config.compilation_config.static_forward_context.clear()


def empty_model(config: Any) -> torch.nn.Module:
    forget_model(config)
    with configured(config), set_default_torch_dtype(config.model_config.dtype):
        return initialize_model(config)


def fill(model: torch.nn.Module, config: Any) -> None:
    """With the loader of the config's load format."""
    with configured(config), set_default_torch_dtype(config.model_config.dtype):
        get_model_loader(config.load_config).load_weights(model, config.model_config)
