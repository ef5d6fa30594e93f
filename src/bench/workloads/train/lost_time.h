#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bench/workloads/workload.h"

// What the emulated accelerators of a train case did not spend on steps.
namespace headrace::bench {

/// One rank's own clock for one run, in seconds.
struct LoopTimes {
  double restore = 0;
  std::vector<double> batch_waits;
  double save_wait = 0;       ///< In calls to save, and waiting for the last one to end.
  double rank_wait = 0;       ///< For the other ranks, after each step.
  std::vector<double> steps;  ///< From the end of one to the end of the next, with all waits.
  std::vector<double> saves;  ///< From the call until the checkpoint is complete.
};

void from_json(const nlohmann::json& json, LoopTimes& times);

/// Adds the metrics to `run`, in which a rank's accelerator worked `busy_seconds` on average.
void measure_loop(std::span<const LoopTimes> ranks, double busy_seconds, Run& run);

std::vector<MetricColumn> train_columns();

/// The largest of an arm's losses.
std::optional<Limit> limit_of_train(const CaseResult& result, const ArmResult& arm);

/// How much time Headrace loses beside each peer, and the percentiles of saves and restores.
std::vector<std::string> diagnose_train(const CaseResult& result);

}  // namespace headrace::bench
