#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "bench/cases/case.h"
#include "bench/results/result.h"

namespace headrace::bench {

using Json = nlohmann::json;

class Progress;
class Stage;

/// For estimates only.
inline constexpr uint64_t kTypicalRequestBytes = 8 * kMiB;

/// What a case needs, known before anything is generated, copied or started.
struct Estimate {
  uint64_t memory_bytes = 0;   ///< For the running arm's data, over all ranks.
  uint64_t fixture_bytes = 0;  ///< Still to be generated or downloaded into the cache.
  // The traffic of staging and of taking references, once for the case.
  uint64_t setup_bytes_read = 0;
  uint64_t setup_bytes_written = 0;
  uint64_t setup_reads = 0;
  uint64_t setup_writes = 0;
  // The traffic of one run of a loader that wastes nothing.
  uint64_t run_bytes_read = 0;
  uint64_t run_bytes_written = 0;
  uint64_t run_reads = 0;
  uint64_t run_writes = 0;
};

/// The harness's side of one case. The runner calls `estimate`, `stage` and `describe`, then
/// `worker_setup` for every worker, then `before_run` and `check_run` around each run.
class Job {
 public:
  virtual ~Job() = default;

  virtual Estimate estimate() const = 0;
  /// Makes the fixtures and references, and puts the data on `stage`, which outlives the runs.
  virtual void stage(Stage& stage, Progress& progress) = 0;
  /// Fills in the description, fixture, notes and host_bytes_needed.
  virtual void describe(CaseResult& result) const = 0;
  /// What this worker's set-up message holds beside the common fields: at least "url".
  virtual Json worker_setup(const Arm& arm, int rank) const = 0;
  /// May add fields to the `prepare` message that every rank gets.
  virtual void before_run(const Arm& /*arm*/, Json& /*message*/) {}
  /// Checks each rank's reply to `verify`, and throws unless the result is right and whole. Fills
  /// in logical_bytes, samples, the run's metrics and each rank's bytes_needed.
  virtual void check_run(const Arm& arm, const std::vector<Json>& evidence, Run& run) = 0;
};

}  // namespace headrace::bench
