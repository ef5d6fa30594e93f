#include "bench/checkpoint/jobs.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "bench/json.h"

namespace headrace::bench {

bool uses_torch(const Arm& arm) {
  if (arm.loader.empty()) return !arm.function.empty();
  return find_loader(find_workload("checkpoint"), arm.loader).native == nullptr;
}

uint64_t memory_needed(const TrainingState& state, Format format, const std::vector<Arm>& arms,
                       int hosts) {
  // No rank holds more than the first.
  uint64_t bytes = state.bytes_of_ranks(0, 1) * state.layout.ranks();
  if (format != Format::kDcp && std::ranges::any_of(arms, uses_torch)) bytes += state.bytes();
  if (std::ranges::find(arms, "ray-staged", &Arm::loader) != arms.end()) {
    bytes += state.bytes() * hosts;
  }
  return bytes;
}

std::string describe_size(const TrainingState& state) {
  return fmt::format("{} of state in {} tensors", format_bytes(state.bytes()),
                     format_count(state.tensors.size()));
}

void add_notes(const Case& point, CaseResult& result) {
  if (const auto layers = point.params.find<int64_t>("layers")) {
    result.notes.push_back(fmt::format("The model is shrunk with `layers: {}`.", *layers));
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
