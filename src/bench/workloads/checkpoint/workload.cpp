#include "bench/workloads/workload.h"

#include <fmt/format.h>

#include <functional>

#include "bench/results/figures.h"
#include "bench/workloads/checkpoint/jobs.h"
#include "bench/workloads/checkpoint/loaders.h"

namespace headrace::bench {
namespace {

std::string cause_of_over_read(const Params& params, const ArmResult& arm) {
  const auto settings = settings_from<CheckpointSettings>(with_overrides(params, arm.overrides));
  if (arm.role == Role::kOurs && !settings.load.share) return "its ranks do not share their reads";
  const std::string name =
      arm.definition.contains("loader") ? arm.definition.at("loader") : arm.loader;
  for (const Loader& loader : checkpoint_loaders()) {
    if (loader.name == name && !loader.over_read_cause.empty()) return loader.over_read_cause;
  }
  const LayoutSettings& setup = settings.setup;
  if (setup.strategy && setup.layout().short_name() != settings.measured.layout().short_name()) {
    return "each rank fetches the whole of every saved chunk that its shards touch";
  }
  return "it fetches more than the shards that its ranks keep";
}

std::vector<std::string> diagnose_checkpoint(const CaseResult& result) {
  std::vector<std::string> findings;
  for (const ArmResult& arm : result.arms) {
    const std::optional<double> amplification = read_amplification(result, arm);
    if (amplification.value_or(0) < kNotableOverRead) continue;
    findings.push_back(fmt::format("{}: {:.1f} times over-read: {}.", arm.loader, *amplification,
                                   cause_of_over_read(result.params, arm)));
  }
  return findings;
}

}  // namespace

Workload checkpoint_workload() {
  return {
      .name = "checkpoint",
      .summary = "Restore or save training state, in any topology",
      .example = "headrace bench checkpoint model:small --layers 1 --setup-ranks 4 --ranks 2",
      .keys = keys_in<CheckpointSettings>(),
      .loaders = checkpoint_loaders(),
      .metrics = {{"get_state_dict_seconds", "get_state_dict"},
                  {"set_state_dict_seconds", "set_state_dict"},
                  {"gather_seconds", "gathering"},
                  {"transfer_seconds", "transfer"},
                  {"blocked_seconds", "training blocked"}},
      .plan =
          [](const Case& point, const std::stop_token& stop) {
            const bool saves = settings_from<CheckpointSettings>(point.params).saves();
            return saves ? make_save_job(point, stop) : make_load_job(point, stop);
          },
      .complete =
          [](Case& point) {
            point.change<CheckpointSettings>(std::mem_fn(&CheckpointSettings::complete));
            point.needs_gpu = settings_from<LoadSettings>(point.params).device == Device::kCuda;
          },
      .diagnose = diagnose_checkpoint,
  };
}

}  // namespace headrace::bench
