#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "bench/cases/case.h"
#include "bench/results/figures.h"
#include "bench/running/job.h"

namespace headrace::bench {

/// An entry of `Run::metrics` that reports show.
struct MetricColumn {
  std::string key;
  std::string heading;
  Unit unit = Unit::kSeconds;
};

struct Workload {
  std::string name;
  std::string summary;
  std::string example;
  /// Beside the common keys; one with the name of a common key replaces it.
  std::vector<Key> keys;
  std::vector<Loader> loaders;
  std::string default_loaders = "headrace,ceiling";
  std::vector<MetricColumn> metrics;
  /// Checks the case and reads no more than the source's metadata.
  std::unique_ptr<Job> (*plan)(const Case& point, const std::stop_token& stop) = nullptr;
  /// Optional: sets `needs_gpu`, and the keys whose defaults depend on others.
  void (*complete)(Case& point) = nullptr;
  /// Optional: plain sentences on what limited the arms, drawn from their counters.
  std::vector<std::string> (*diagnose)(const CaseResult& result) = nullptr;
  /// Optional: what limits a measured loader, where that is not the moving of bytes.
  std::optional<Limit> (*limit)(const CaseResult& result, const ArmResult& arm) = nullptr;
  /// Optional: before `plan`, sets the keys that only a look at the source can.
  void (*recognise)(Case& point, const std::stop_token& stop) = nullptr;
};

const std::vector<Workload>& workloads();
/// Null for one that only a later version knows.
const Workload* known_workload(std::string_view name);
/// These throw kUsage, with a suggestion, for an unknown name.
const Workload& find_workload(std::string_view name);
const Loader& find_loader(const Workload& workload, std::string_view name);

/// The common keys and the workload's own.
std::vector<Key> keys_of(const Workload& workload);

// One folder for each.
Workload weights_workload();
Workload checkpoint_workload();
Workload ingest_workload();
Workload train_workload();

}  // namespace headrace::bench
