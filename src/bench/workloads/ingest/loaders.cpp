#include "bench/workloads/ingest/loaders.h"

#include "bench/workloads/ceiling.h"
#include "bench/workloads/ingest/native.h"
#include "bench/workloads/ingest/settings.h"

namespace headrace::bench {

std::vector<Loader> ingest_loaders() {
  using enum Role;
  const auto needs_python = [](const Params& params) {
    const auto settings = settings_from<IngestSettings>(params);
    return settings.format == ImageFormat::kParquet || settings.consumer == Consumer::kResnet50 ||
           settings.trainer == Trainer::kRay || settings.has_recipe();
  };
  return {
      {.name = "headrace",
       .role = kOurs,
       .native = make_ingest_worker,
       .driver = "headrace.bench.ingest.ours:Headrace",
       .packages = "pyarrow torch torchvision",
       .needs_python = needs_python},
      {.name = "ceiling", .role = kCeiling, .native = make_ceiling_worker},
      {.name = "headrace-torch",
       .role = kOurs,
       .driver = "headrace.bench.ingest.ours:HeadraceTorch",
       .packages = "torch torchvision pyarrow",
       .resumes = true},
      {.name = "torch",
       .driver = "headrace.bench.ingest.torch_loader:Torch",
       .packages = "torch torchvision boto3 gcsfs pyarrow"},
      {.name = "dali",
       .driver = "headrace.bench.ingest.dali:Dali",
       .packages = "nvidia-dali-cuda120 boto3 gcsfs pyarrow"},
      {.name = "turboloader",
       .driver = "headrace.bench.ingest.turbo:Turbo",
       .packages = "turboloader"},
      {.name = "headrace-ray",
       .role = kOurs,
       .driver = "headrace.bench.ingest.ray_data:HeadraceRay",
       .packages = kRayPackages,
       .needs_trainer = true},
      {.name = "ray-data",
       .driver = "headrace.bench.ingest.ray_data:RayData",
       .packages = kRayPackages,
       .takes_records = true,
       .needs_trainer = true},
      {.name = "ray-data-uint8",
       .driver = "headrace.bench.ingest.ray_data:RayDataUint8",
       .packages = kRayPackages,
       .takes_records = true,
       .needs_trainer = true},
      {.name = "ray-data-sequential",
       .driver = "headrace.bench.ingest.ray_data:RayDataSequential",
       .packages = kRayPackages,
       .takes_records = true,
       .needs_trainer = true},
  };
}

}  // namespace headrace::bench
