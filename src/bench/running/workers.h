#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "bench/cases/case.h"
#include "bench/results/result.h"
#include "bench/running/ranks.h"

namespace headrace::bench {

class Stage;

/// In `Run::metrics`: the share of the run that this machine's cores had nothing to do. A run that
/// is too short to tell lacks it.
inline constexpr const char* kIdleShareMetric = "idle_share";

/// The workers of one arm: a process for each rank, here or on the hosts of the case's `cluster`.
class Workers {
 public:
  /// Starts the workers and sets them up. `extra_setup(rank)` gives the workload's fields. `point`
  /// may have other ranks than the case being measured, as when it writes a fixture; `stage` has
  /// as many listeners as that case has ranks, and further ranks share them.
  Workers(const Case& point, const Arm& arm, Stage& stage,
          const std::function<Json(int rank)>& extra_setup, std::stop_token stop);

  /// Not empty if the loader is not installed; nothing else may then be called.
  const std::string& skip_reason() const { return skip_reason_; }
  const Facts& versions() const { return versions_; }

  /// Sends `prepare`, with `fields` and a fresh token.
  void prepare(Json fields);
  /// Sends `run` and measures it.
  Run run();
  /// Around `run`. The built-in store records the requests if there is one, or else the workers.
  void record_requests();
  std::optional<Timeline> take_timeline(const Run& run);
  /// Sends `verify`, and returns each rank's reply.
  std::vector<Json> verify();
  void release();

 private:
  Replies ask_all(const Json& message);

  Stage& stage_;
  int ranks_per_host_;
  double timeout_;
  std::stop_token stop_;
  std::unique_ptr<Ranks> ranks_;
  std::vector<Usage> after_setup_;
  uint64_t memory_taken_ = 0;  ///< By all ranks, within the last run.
  std::string skip_reason_;
  Facts versions_;
};

}  // namespace headrace::bench
