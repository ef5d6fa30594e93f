#include "bench/report/answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "base/units.h"
#include "bench/report/timeline.h"
#include "bench/running/workers.h"
#include "bench/workloads/workload.h"

namespace headrace::bench {
namespace {

/// The shares of requests from which their failing is the limit. A client that is throttled sends
/// fewer at once, so a few such replies cost much.
constexpr double kManyThrottled = 0.02;
constexpr double kManyRetried = 0.1;
/// What a loader pays whatever the size, to list and to read headers: so many round trips, or so
/// long.
constexpr double kRoundTripsToStart = 5;
constexpr double kSecondsToStart = 0.02;

struct Throttling {
  uint64_t requests = 0;
  uint64_t throttled = 0;
  int status = 0;

  double share() const { return throttled == 0 ? 0 : static_cast<double>(throttled) / requests; }
};

/// In the last run.
Throttling throttling_of(const ArmResult& arm) {
  Throttling found;
  for (const RequestRecord& each : requests_of(arm)) {
    ++found.requests;
    if (outcome_of(each) != RequestOutcome::kThrottled) continue;
    ++found.throttled;
    found.status = each.status;
  }
  return found;
}

double total_over_runs(const ArmResult& arm, RankField field) {
  const std::vector<double> values = values_of(arm, sum_of(field));
  return std::accumulate(values.begin(), values.end(), 0.0);
}

double retried_share(const ArmResult& arm) {
  return total_over_runs(arm, &RankRun::retries) /
         std::max(total_over_runs(arm, &RankRun::num_reads), 1.0);
}

std::optional<Limit> limit_by_failures(const ArmResult& arm) {
  if (const Throttling found = throttling_of(arm); found.share() >= kManyThrottled) {
    return Limit{"throttling by the store",
                 fmt::format("it refused {} of the requests of {} with status {}",
                             format_share(found.share()), arm.loader, found.status),
                 "make fewer and larger requests, or spread the objects over more prefixes"};
  }
  if (retried_share(arm) < kManyRetried) return std::nullopt;
  return Limit{
      "requests that fail",
      fmt::format("{} of those of {} are retries", format_share(retried_share(arm)), arm.loader),
      "look at the network and the store's health, and at the statuses in --trace"};
}

/// The built-in store runs on the same cores, so it counts too.
std::optional<double> cores_in_use(const Run& run) {
  if (!run.cpu_seconds) return std::nullopt;
  return (*run.cpu_seconds + (run.store ? run.store->cpu_seconds.value_or(0) : 0)) / run.seconds;
}

bool fills_the_cores(const CaseResult& result, const ArmResult& arm) {
  return result.cores && median_of(arm, cores_in_use) >= kBusyCores * *result.cores;
}

std::optional<Limit> limit_by_other_programs(const CaseResult& result, const ArmResult& arm) {
  const std::optional<double> idle = median_of(arm, metric_named(kIdleShareMetric));
  const std::optional<double> used = median_of(arm, cores_in_use);
  if (!result.cores || !idle || !used || *idle > 0.1 || *used > 0.5 * *result.cores)
    return std::nullopt;
  return Limit{"other programs on this machine",
               fmt::format("its cores were busy {} of the time, but {} got only {:.1f} of {}",
                           format_share(1 - *idle), arm.loader, *used, *result.cores),
               "measure on a quiet machine, with the store on another"};
}

/// Whether nothing lies between the loader and its data but this machine.
bool is_on_this_machine(const CaseResult& result, const ArmResult& arm) {
  const auto common = settings_from<CommonSettings>(result.params);
  return lowercase(common.store) == "local" ||
         (arm.runs.front().store && common.profile == "loopback" && common.faults.empty());
}

double round_trip_of(const ArmResult& arm) {
  std::vector<double> waits;
  for (const RequestRecord& each : requests_of(arm)) {
    // The reply to an upload comes only after its body.
    if (each.first_byte - each.start < each.end - each.first_byte || each.bytes < kMiB) {
      waits.push_back(each.first_byte - each.start);
    }
  }
  return waits.empty() ? 0 : median(std::move(waits));
}

/// False where either has no timeline to tell by.
bool keeps_as_much_in_flight(const ArmResult& arm, const ArmResult& ceiling) {
  return arm.timeline && ceiling.timeline &&
         static_cast<double>(peak_bytes_in_flight(arm.timeline->ranks)) >=
             kNearCeiling * static_cast<double>(peak_bytes_in_flight(ceiling.timeline->ranks));
}

Limit limit_at_ceiling(const CaseResult& result, const ArmResult& arm, const ArmResult& ceiling) {
  const std::string evidence =
      fmt::format("{} reaches {} of the speed of a bare transfer ({})", arm.loader,
                  format_share(*share_of_ceiling(result, arm)), ceiling.loader);
  if (is_on_this_machine(result, arm)) {
    return {"this machine, not the loader", evidence, "to learn about a store, measure a bucket"};
  }
  if (fills_the_cores(result, ceiling)) {
    return {"the CPU, not the loader", evidence + ", which fills the cores itself", "add cores"};
  }
  return {"the store or the link to it, not the loader", evidence,
          "to go faster, add hosts or use a closer or faster store"};
}

Limit limit_below_ceiling(const CaseResult& result, const ArmResult& arm,
                          const ArmResult& ceiling) {
  const double seconds = *median_of(arm, run_seconds);
  const double bare_seconds = *median_of(ceiling, run_seconds);
  const auto because = [&](const std::string& cause, const char* remedy) {
    return Limit{"the loader, not the store",
                 fmt::format("{} takes {:.1f} times as long as a bare transfer ({}){}", arm.loader,
                             seconds / bare_seconds, ceiling.loader, cause),
                 remedy};
  };
  if (const auto times = read_amplification(result, arm); times >= kNotableOverRead) {
    return because(fmt::format(", and reads {:.1f} times the bytes that it needs", *times),
                   "let the ranks share their reads, or store the data as they take it");
  }
  if (seconds - bare_seconds <=
      std::max(kSecondsToStart, kRoundTripsToStart * round_trip_of(ceiling))) {
    return because(fmt::format(", but only {} more", format_seconds(seconds - bare_seconds)),
                   "that is about what listing and headers cost, so measure larger data");
  }
  if (fills_the_cores(result, arm)) {
    return because(fmt::format(", and fills the {}", counted(*result.cores, "core")), "add cores");
  }
  if (is_on_this_machine(result, arm))
    return because("", "give it more threads or ranks, and a quiet machine");
  if (keeps_as_much_in_flight(arm, ceiling)) {
    return because(", with as much in flight",
                   "see where it waits in the timeline of --format html");
  }
  return because(result.cores ? ", with cores to spare" : "",
                 "let it keep more requests in flight");
}

}  // namespace

Limit limit_of(const CaseResult& result, const ArmResult& arm) {
  const Workload* workload = known_workload(result.workload);
  if (workload != nullptr && workload->limit != nullptr) {
    if (auto limit = workload->limit(result, arm)) return *std::move(limit);
  }
  if (auto limit = limit_by_other_programs(result, arm)) return *std::move(limit);
  if (auto limit = limit_by_failures(arm)) return *std::move(limit);
  const ArmResult* ceiling = best_ceiling(result);
  if (ceiling == nullptr) {
    return {"not known",
            fmt::format("{} takes {}, and there is no bare transfer to hold that against",
                        arm.loader, format_seconds(*median_of(arm, run_seconds))),
            "add ceiling to the loaders"};
  }
  return share_of_ceiling(result, arm) >= kNearCeiling ? limit_at_ceiling(result, arm, *ceiling)
                                                       : limit_below_ceiling(result, arm, *ceiling);
}

std::string answer_of(const CaseResult& result) {
  if (const ArmResult* fastest = fastest_loader(result)) {
    const Limit limit = limit_of(result, *fastest);
    return fmt::format("The limit is {}: {}; {}.", limit.name, limit.evidence, limit.remedy);
  }
  for (const ArmResult& arm : result.arms) {
    if (arm.status == ArmStatus::kOk) continue;
    return fmt::format(
        "No loader was measured, since {} {}; mend the cause that it gives, and run again.",
        arm.loader, arm.status == ArmStatus::kFailed ? "failed" : "was skipped");
  }
  const ArmResult* ceiling = best_ceiling(result);
  if (ceiling == nullptr) return "Nothing was measured.";
  const double rate =
      static_cast<double>(ceiling->runs[0].logical_bytes) / *median_of(*ceiling, run_seconds);
  return fmt::format(
      "The store and this machine allow {}/s to a bare transfer ({}); add a loader to see how near "
      "it comes.",
      format_bytes(rate), ceiling->loader);
}

std::vector<std::string> trouble_with_store(const CaseResult& result) {
  std::vector<std::string> findings;
  for (const ArmResult& arm : result.arms) {
    std::vector<std::string> parts;
    if (const Throttling found = throttling_of(arm); found.throttled > 0) {
      parts.push_back(fmt::format("the store throttled {} of {} in the last run, with status {}",
                                  format_count(found.throttled), counted(found.requests, "request"),
                                  found.status));
    }
    if (const auto retries = static_cast<uint64_t>(total_over_runs(arm, &RankRun::retries));
        retries > 0) {
      parts.push_back(fmt::format("it retried {} in {}", counted(retries, "request"),
                                  counted(arm.runs.size(), "run")));
    }
    if (!parts.empty()) findings.push_back(fmt::format("{}: {}.", arm.loader, join(parts, "; ")));
  }
  return findings;
}

}  // namespace headrace::bench
