#include "base/error.h"
#include "bench/results/figures.h"
#include "bench/workloads/ingest/evidence.h"

namespace headrace::bench {
namespace {

// The shares from which a stage counts as the limit.
constexpr double kFedAccelerator = 0.9;
constexpr double kSlowStep = 0.35;
constexpr double kStoreBound = 0.85;
constexpr double kBusyCores = 0.75;

std::string percent(double share) { return format_figure(share, Unit::kPercent); }

std::string bottleneck_of(const CaseResult& result, const ArmResult& arm) {
  const auto metric = [&](const std::string& name) {
    return median_of(arm, metric_named(name)).value_or(0);
  };
  const double seconds = median_of(arm, run_seconds).value();
  if (metric("utilisation") >= kFedAccelerator) {
    return fmt::format("the consumer, which is busy {} of the time, so the loader keeps up",
                       percent(metric("utilisation")));
  }
  if (metric("recovery_seconds") >= kSlowStep * seconds) {
    return fmt::format("restarting the workers, which takes {} of the run",
                       percent(metric("recovery_seconds") / seconds));
  }
  if (metric("listing_seconds") >= kSlowStep * seconds) {
    return fmt::format("listing, which takes {} of the run; save a manifest, or use more images",
                       percent(metric("listing_seconds") / seconds));
  }
  if (share_of_ceiling(result, arm) >= kStoreBound) return "the store, which can give no more";

  const double decoding = metric("decode_seconds");
  const double starved = metric("fetch_wait_seconds");
  const double threads_time = decoding + starved + metric("consumer_wait_seconds");
  if (starved > decoding) {
    return fmt::format("fetching: the decoding threads wait for bytes {} of the time",
                       percent(starved / threads_time));
  }
  if (decoding > 0) {
    return fmt::format("decoding: its threads are busy {} of the time, so more cores would help",
                       percent(decoding / threads_time));
  }
  // A peer reports no stages, so judge it by the cores that it keeps busy.
  if (metric("busy_cores") == 0) return "unknown, since its CPU time could not be counted";
  const bool busy = metric("busy_cores") >= kBusyCores * metric("cores");
  return fmt::format("{}: it keeps {:.1f} of {} cores busy",
                     busy ? "CPU" : "waiting, for the store or for its own stages",
                     metric("busy_cores"), metric("cores"));
}

}  // namespace

std::vector<std::string> diagnose_ingest(const CaseResult& result) {
  std::vector<std::string> findings;
  for (const ArmResult& arm : result.arms) {
    if (arm.runs.empty() || !arm.runs[0].metrics.contains("first_batch_seconds")) continue;
    findings.push_back(
        fmt::format("{}: the bottleneck is {}.", arm.loader, bottleneck_of(result, arm)));
  }
  return findings;
}

}  // namespace headrace::bench
