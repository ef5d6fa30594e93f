"""What the tests run inside vLLM's ranks. Importing this does not import vLLM."""

import contextlib
import copy
import os
from unittest import mock


@contextlib.contextmanager
def fp8_kernels(config):
    """vLLM builds FP8 blocks only if it could run them, and quantizes with a kernel of its own."""
    import torch

    def quantize(weight, scale):
        return (weight / scale).to(torch.float8_e4m3fn), scale

    stored = getattr(config.model_config.hf_config, "quantization_config", {})
    with (
        mock.patch("torch.cpu._is_amx_tile_supported", lambda: "weight_block_size" in stored),
        mock.patch("vllm._cpu_ops._supports_cpu_fp8_w8a16", True),
        mock.patch("vllm._custom_ops.scaled_fp8_quant", quantize),
    ):
        yield


def filled(config):
    """The bytes of each parameter and buffer. Memory that nothing writes holds a marker."""
    from headrace.bench import vllm_on_cpu as engine  # isort: skip
    import torch

    with fp8_kernels(config):
        torch.use_deterministic_algorithms(True)
        model = engine.empty_model(config)
        torch.use_deterministic_algorithms(False)
        engine.fill(model, config)
    return {
        name: (
            type(t),
            t.dtype,
            t.shape,
            bytes(t.data.contiguous().view(-1).view(torch.uint8).numpy()),
        )
        for name, t in [*model.named_parameters(), *model.named_buffers()]
    }


def expect_same(actual, expected):
    assert expected.keys() == actual.keys() and len(expected) > 5
    differing = [name for name in expected if actual[name] != expected[name]]
    assert not differing, differing


def do_without_a_gpu():
    import headrace.bench.vllm_on_cpu  # noqa: F401


class LoadingWorker:
    """For `--worker-cls`. Loads the model, compares it with $STOCK_MODEL, and stops."""

    def __init__(self, vllm_config, rank, distributed_init_method, **others):
        self.config, self.rank, self.rendezvous = vllm_config, rank, distributed_init_method

    def init_device(self):
        from headrace.bench import vllm_on_cpu as engine  # isort: skip
        import torch.distributed as dist

        size = self.config.parallel_config.world_size
        dist.init_process_group("gloo", self.rendezvous, rank=self.rank, world_size=size)
        engine.form_groups(self.config)

    def load_model(self):
        import torch.distributed as dist
        from vllm.config import LoadConfig

        stock = copy.copy(self.config)
        stock.load_config, stock.model_config = LoadConfig(), copy.copy(stock.model_config)
        stock.model_config.model = os.environ["STOCK_MODEL"]
        expect_same(filled(self.config), filled(stock))
        print(f"rank {self.rank} holds the stock loader's parameters", flush=True)
        dist.barrier()
        raise RuntimeError("this wheel has no kernels for the CPU")

    def shutdown(self):
        pass
