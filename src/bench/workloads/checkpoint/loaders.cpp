#include "bench/workloads/checkpoint/loaders.h"

#include "bench/workloads/ceiling.h"
#include "bench/workloads/checkpoint/settings.h"
#include "bench/workloads/checkpoint/workers.h"

namespace headrace::bench {

Loader own_checkpoint_loader() {
  const auto native = [](const WorkerSetup& setup) {
    const bool saves = settings_from<CheckpointSettings>(setup.params).saves();
    return saves ? make_save_worker(setup) : make_load_worker(setup);
  };
  return {.name = "headrace",
          .role = Role::kOurs,
          .native = native,
          .driver = "headrace.bench.checkpoint.headrace_torch:HeadraceTorch",
          .packages = "torch",
          .needs_python = [](const Params& params) {
            return settings_from<LoadSettings>(params).device == Device::kCuda;
          }};
}

Loader stock_torch_loader() {
  return {.name = "dcp-fsspec-default",
          .driver = "headrace.bench.checkpoint.dcp_fsspec:Default",
          .packages = "torch s3fs gcsfs",
          .over_read_cause =
              "fsspec reads 50 MiB ahead; for older releases of torch, dcp-fsspec turns that down"};
}

std::vector<Loader> checkpoint_loaders() {
  using enum Role;
  const auto ceiling = [](const WorkerSetup& setup) {
    const bool saves = settings_from<CheckpointSettings>(setup.params).saves();
    return saves ? make_upload_worker(setup) : make_ceiling_worker(setup);
  };
  return {
      own_checkpoint_loader(),
      {.name = "ceiling", .role = kCeiling, .native = ceiling},
      crt_loader(),
      {.name = "headrace-torch",
       .role = kOurs,
       .driver = "headrace.bench.checkpoint.headrace_torch:HeadraceTorch",
       .packages = "torch"},
      {.name = "dcp-fsspec",
       .driver = "headrace.bench.checkpoint.dcp_fsspec:Tuned",
       .packages = "torch s3fs gcsfs"},
      stock_torch_loader(),
      {.name = "s3connector",
       .driver = "headrace.bench.checkpoint.s3connector:S3Connector",
       .packages = "'s3torchconnector[dcp]'"},
      {.name = "ray-staged",
       .driver = "headrace.bench.checkpoint.ray_staged:RayStaged",
       .packages = "torch 'ray[train]' gcsfs",
       .copies_files = true},
  };
}

}  // namespace headrace::bench
