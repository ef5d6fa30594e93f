#pragma once

#include <span>
#include <string>
#include <vector>

#include "bench/report/document.h"
#include "bench/results/result.h"

// What is derived from the requests of a run.
namespace headrace::bench {

enum class RequestOutcome {
  kAnswered,  ///< If only with "not found".
  kThrottled,
  kFailed,
  kUnanswered,  ///< Its connection closed first, as when it lost the race with its hedge.
};

RequestOutcome outcome_of(const RequestRecord& request);

/// Those of all ranks in the last run; none without a timeline.
std::vector<RequestRecord> requests_of(const ArmResult& arm);

/// When the last request ended.
double duration_of(const Timeline& timeline);

/// For each request, the first lane that is free when it starts. `requests` are in starting order.
std::vector<size_t> assign_lanes(std::span<const RequestRecord> requests);

/// Bytes a second in each of `steps` equal parts of `seconds`, taking bodies to flow evenly.
std::vector<double> throughput_over_time(const Timeline& timeline, double seconds, size_t steps);

/// The most bytes that the open requests of these ranks had asked for, or were sending, at once.
uint64_t peak_bytes_in_flight(std::span<const std::vector<RequestRecord>> ranks);

/// Percentiles of answered requests' time to the first byte and to the end, for each arm with a
/// timeline.
Table latency_table(const CaseResult& result);

/// Every timeline in the Trace Event format, which Perfetto opens.
std::string render_trace(const Result& result);

}  // namespace headrace::bench
