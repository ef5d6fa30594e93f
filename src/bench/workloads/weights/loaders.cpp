#include "bench/workloads/weights/loaders.h"

#include "bench/workloads/ceiling.h"
#include "bench/workloads/weights/native.h"
#include "bench/workloads/weights/settings.h"

namespace headrace::bench {

std::vector<Loader> weights_loaders() {
  using enum Role;
  const auto needs_torch = [](const Params& params) {
    return settings_from<WeightsSettings>(params).load.device == Device::kCuda;
  };
  return {
      {.name = "headrace",
       .role = kOurs,
       .native = make_weights_worker,
       .driver = "headrace.bench.weights:HeadraceTorch",
       .packages = "torch",
       .needs_python = needs_torch},
      {.name = "ceiling", .role = kCeiling, .native = make_ceiling_worker},
      crt_loader(),
      {.name = "headrace-torch",
       .role = kOurs,
       .driver = "headrace.bench.weights:HeadraceTorch",
       .packages = "torch"},
      {.name = "download",
       .driver = "headrace.bench.weights:Download",
       .packages = "torch safetensors boto3 gcsfs",
       .copies_files = true},
      {.name = "streamer",
       .driver = "headrace.bench.streamer:Streamer",
       .packages = "torch 'runai-model-streamer[s3]'"},
      {.name = "headrace-transformers",
       .role = kOurs,
       .driver = "headrace.bench.weights_transformers:HeadraceTransformers",
       .packages = "torch transformers accelerate"},
      {.name = "transformers",
       .driver = "headrace.bench.weights_transformers:StockTransformers",
       .packages = "torch transformers accelerate boto3 gcsfs",
       .copies_files = true},
      {.name = "headrace-vllm",
       .role = kOurs,
       .driver = "headrace.bench.weights_vllm:HeadraceVllm",
       .packages = "vllm"},
      {.name = "vllm",
       .driver = "headrace.bench.weights_vllm:StockVllm",
       .packages = "vllm boto3 gcsfs",
       .copies_files = true},
      {.name = "vllm-streamer",
       .driver = "headrace.bench.weights_vllm:StreamerVllm",
       .packages = "vllm 'runai-model-streamer[s3]'"},
      {.name = "headrace-jax",
       .role = kOurs,
       .driver = "headrace.bench.weights_jax:HeadraceJax",
       .packages = "jax",
       .takes_sharding = true},
      {.name = "orbax",
       .driver = "headrace.bench.weights_jax:Orbax",
       .packages = "orbax-checkpoint gcsfs",
       .takes_sharding = true},
  };
}

}  // namespace headrace::bench
