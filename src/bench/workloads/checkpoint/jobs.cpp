#include "bench/workloads/checkpoint/jobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/units.h"
#include "bench/support/json.h"

namespace headrace::bench {

bool uses_torch(const Case& point, const Arm& arm) {
  return !arm.loader.driver.empty() && !arm.loader.runs_natively(point.params_of(arm));
}

uint64_t memory_needed(const TrainingState& state, Format format, const Case& point,
                       const std::vector<Arm>& arms, int hosts) {
  const auto in_torch = [&](const Arm& arm) { return uses_torch(point, arm); };
  // No rank holds more than the first of its stage.
  const int alike = std::min(state.ranks, state.layout.ranks() / state.layout.pp);
  uint64_t bytes = 0;
  for (int rank = 0; rank < state.ranks; rank += alike) {
    bytes += state.bytes_of_ranks(rank, 1) * alike;
  }
  if (format != Format::kDcp && std::ranges::any_of(arms, in_torch)) bytes += state.bytes();
  if (std::ranges::any_of(arms, [](const Arm& arm) { return arm.loader.copies_files; })) {
    bytes += state.bytes() * hosts;
  }
  return bytes;
}

std::string describe_size(const TrainingState& state) {
  return fmt::format("{} of state in {} tensors", format_bytes(state.bytes()),
                     format_count(state.tensors.size()));
}

std::string_view precision_suffix(const CheckpointSettings& settings) {
  constexpr std::array kSuffixes{"", "-mixed", "-float32"};
  return kSuffixes.at(static_cast<size_t>(settings.precision));
}

void add_notes(const CheckpointSettings& settings, CaseResult& result) {
  if (settings.layers) {
    result.notes.push_back(fmt::format("The model is shrunk with `layers: {}`.", *settings.layers));
  }
  if (settings.precision == Precision::kMixed) {
    result.notes.emplace_back("The moments and the master weights are float32.");
  }
  if (settings.precision == Precision::kFloat32) {
    result.notes.emplace_back("The weights and the moments are float32.");
  }
}

void record_run(const TrainingState& state, const std::vector<Json>& evidence, Run& run) {
  run.logical_bytes = state.bytes();
  for (RankRun& rank : run.ranks) {
    rank.bytes_needed = state.bytes_of_ranks(rank.rank, 1);
    rank.metrics.merge(evidence[rank.rank].value("metrics", Metrics()));
    for (const auto& [name, value] : rank.metrics) {
      run.metrics[name] = std::max(run.metrics[name], value);
    }
  }
}

}  // namespace headrace::bench
