#include "bench/workloads/workload.h"

#include <fmt/format.h>

#include <functional>

#include "bench/results/figures.h"
#include "bench/workloads/weights/job.h"
#include "bench/workloads/weights/loaders.h"
#include "bench/workloads/weights/settings.h"

namespace headrace::bench {
namespace {

std::vector<std::string> diagnose(const CaseResult& result) {
  std::vector<std::string> findings;
  const std::string sharding = settings_from<WeightsSettings>(result.params).sharding;
  for (const ArmResult& arm : result.arms) {
    const std::optional<double> amplification = read_amplification(result, arm);
    if (amplification.value_or(0) < kNotableOverRead) continue;
    findings.push_back(fmt::format(
        "{}: {:.1f} times over-read: {}.", arm.loader, *amplification,
        sharding.starts_with("tp")
            ? "this sharding cuts the last dimension; share reads or shard by rows"
        : sharding == "replicated" ? "every rank fetches its own copy; share reads within a host"
                                   : "it fetches more than the shards that its ranks keep"));
  }
  return findings;
}

}  // namespace

Workload weights_workload() {
  return {
      .name = "weights",
      .summary = "Load Hugging Face safetensors onto ranks",
      .example = "headrace bench weights s3://models/llama3-8b/ --ranks 8 --sharding fsdp,tp-inner",
      .keys = keys_in<WeightsSettings>(),
      .loaders = weights_loaders(),
      .plan = make_weights_job,
      .complete =
          [](Case& point) {
            point.change<LoadSettings>(std::mem_fn(&LoadSettings::complete));
            point.needs_gpu = settings_from<LoadSettings>(point.params).device == Device::kCuda;
          },
      .diagnose = diagnose,
  };
}

}  // namespace headrace::bench
