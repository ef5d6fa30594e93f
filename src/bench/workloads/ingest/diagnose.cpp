#include "base/error.h"
#include "bench/results/figures.h"
#include "bench/workloads/ingest/evidence.h"

namespace headrace::bench {
namespace {

// The shares from which a stage counts as the limit.
constexpr double kFedAccelerator = 0.9;
constexpr double kSlowStep = 0.35;

double metric_or_zero(const ArmResult& arm, const char* name) {
  return median_of(arm, metric_named(name)).value_or(0);
}

/// The shares of their time that Headrace's threads decode, and wait for bytes. 0 for a peer.
std::pair<double, double> decoding_and_starved(const ArmResult& arm) {
  const double decoding = metric_or_zero(arm, "decode_seconds");
  const double starved = metric_or_zero(arm, "fetch_wait_seconds");
  const double all = decoding + starved + metric_or_zero(arm, "consumer_wait_seconds");
  if (all == 0) return {0, 0};
  return {decoding / all, starved / all};
}

std::string cores_kept_busy(const ArmResult& arm) {
  return fmt::format("it keeps {:.1f} of {} cores busy", metric_or_zero(arm, "busy_cores"),
                     metric_or_zero(arm, "cores"));
}

std::string bottleneck_of(const CaseResult& result, const ArmResult& arm) {
  if (const auto limit = limit_of_ingest(result, arm)) return limit->name + ": " + limit->evidence;
  if (share_of_ceiling(result, arm) >= kNearCeiling) return "the store, which can give no more";
  if (const double starved = decoding_and_starved(arm).second; starved > 0) {
    return fmt::format("fetching: the decoding threads wait for bytes {} of the time",
                       format_share(starved));
  }
  if (metric_or_zero(arm, "busy_cores") == 0)
    return "unknown, since its CPU time could not be counted";
  return "waiting, for the store or for its own stages: " + cores_kept_busy(arm);
}

}  // namespace

std::optional<Limit> limit_of_ingest(const CaseResult& result, const ArmResult& arm) {
  if (const double busy = metric_or_zero(arm, "utilisation"); busy >= kFedAccelerator) {
    return Limit{"the accelerator",
                 fmt::format("{} keeps it busy {} of the time", arm.loader, format_share(busy)),
                 "a faster loader or store would gain little"};
  }
  const double seconds = median_of(arm, run_seconds).value();
  const auto takes = [&](double share) {
    return fmt::format("it takes {} of a run of {}", format_share(share), arm.loader);
  };
  if (const double share = metric_or_zero(arm, "recovery_seconds") / seconds; share >= kSlowStep) {
    return Limit{"restarting the workers", takes(share), "a longer epoch would hide it"};
  }
  if (const double share = metric_or_zero(arm, "listing_seconds") / seconds; share >= kSlowStep) {
    return Limit{"listing", takes(share), "save a manifest, or use more images"};
  }
  const std::optional<double> of_ceiling = share_of_ceiling(result, arm);
  if (of_ceiling >= kNearCeiling) return std::nullopt;
  const std::string headroom =
      of_ceiling ? fmt::format(", and the store can deliver {:.1f} times as fast", 1 / *of_ceiling)
                 : "";
  const auto [decoding, starved] = decoding_and_starved(arm);
  if (starved > decoding) return std::nullopt;
  if (decoding > 0) {
    return Limit{"decoding",
                 fmt::format("the threads of {} decode {} of the time{}", arm.loader,
                             format_share(decoding), headroom),
                 "add cores, or store smaller images"};
  }
  // A peer reports no stages, so judge it by the cores that it keeps busy.
  if (metric_or_zero(arm, "busy_cores") <= kBusyCores * metric_or_zero(arm, "cores"))
    return std::nullopt;
  return Limit{"the CPU time of " + arm.loader, cores_kept_busy(arm) + headroom,
               "add cores, or decode with less work"};
}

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
