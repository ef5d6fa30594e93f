#include "bench/report/timeline.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "bench/results/statistics.h"
#include "bench/support/json.h"

namespace headrace::bench {

RequestOutcome outcome_of(const RequestRecord& request) {
  if (request.status < 200) return RequestOutcome::kUnanswered;
  if (request.status == 429 || request.status == 503) return RequestOutcome::kThrottled;
  return request.status < 400 || request.status == 404 ? RequestOutcome::kAnswered
                                                       : RequestOutcome::kFailed;
}

std::vector<RequestRecord> requests_of(const ArmResult& arm) {
  std::vector<RequestRecord> all;
  if (!arm.timeline) return all;
  for (const auto& requests : arm.timeline->ranks)
    all.insert(all.end(), requests.begin(), requests.end());
  return all;
}

double duration_of(const Timeline& timeline) {
  double last = 0;
  for (const auto& requests : timeline.ranks) {
    for (const RequestRecord& each : requests) last = std::max(last, each.end);
  }
  return last;
}

std::vector<size_t> assign_lanes(std::span<const RequestRecord> requests) {
  std::vector<double> busy_until;
  std::vector<size_t> lanes;
  for (const RequestRecord& each : requests) {
    const auto free =
        std::ranges::find_if(busy_until, [&](double end) { return end <= each.start; });
    lanes.push_back(free - busy_until.begin());
    busy_until.resize(std::max(busy_until.size(), lanes.back() + 1));
    busy_until[lanes.back()] = each.end;
  }
  return lanes;
}

std::vector<double> throughput_over_time(const Timeline& timeline, double seconds, size_t steps) {
  const double step = seconds / steps;
  std::vector<double> rates(steps);
  for (const auto& requests : timeline.ranks) {
    for (const RequestRecord& each : requests) {
      // An upload's body flows before its reply begins, which is then also its end.
      const double begin = each.first_byte < each.end ? each.first_byte : each.start;
      const double end = std::max(each.end, begin + step * 1e-3);
      for (size_t i = 0; i < steps; ++i) {
        const double overlap = std::min(end, (i + 1) * step) - std::max(begin, i * step);
        if (overlap > 0) rates[i] += each.bytes * overlap / (end - begin) / step;
      }
    }
  }
  return rates;
}

uint64_t peak_bytes_in_flight(std::span<const std::vector<RequestRecord>> ranks) {
  std::vector<std::pair<double, int64_t>> changes;
  for (const auto& requests : ranks) {
    for (const RequestRecord& each : requests) {
      changes.emplace_back(each.start, each.bytes);
      changes.emplace_back(each.end, -static_cast<int64_t>(each.bytes));
    }
  }
  std::ranges::sort(changes);
  int64_t open = 0;
  int64_t peak = 0;
  for (const auto& change : changes) peak = std::max(peak, open += change.second);
  return peak;
}

Table latency_table(const CaseResult& result) {
  Table table{
      {"loader", "seen by", "answered", "first byte p50", "p95", "p99", "whole p50", "p95", "p99"},
      {},
      2};
  for (const ArmResult& arm : result.arms) {
    std::vector<double> to_first_byte;
    std::vector<double> to_end;
    for (const RequestRecord& each : requests_of(arm)) {
      if (outcome_of(each) != RequestOutcome::kAnswered) continue;
      to_first_byte.push_back(each.first_byte - each.start);
      to_end.push_back(each.end - each.start);
    }
    if (to_end.empty()) continue;
    auto& row = table.rows.emplace_back(std::vector<std::string>{
        arm.loader, arm.timeline->from_server ? "server" : "loader",
        (arm.timeline->complete ? "" : "first ") + format_count(to_end.size())});
    for (const auto* times : {&to_first_byte, &to_end}) {
      for (const double share : {0.5, 0.95, 0.99})
        row.push_back(format_seconds(quantile(*times, share)));
    }
  }
  return table;
}

std::string render_trace(const Result& result) {
  Json events = Json::array();
  int process = 0;
  for (const CaseResult& each : result.cases) {
    for (const ArmResult& arm : each.arms) {
      for (size_t rank = 0; arm.timeline && rank < arm.timeline->ranks.size(); ++rank) {
        const std::string name = fmt::format("{}, {}, rank {}", each.name, arm.loader, rank);
        events.push_back({{"ph", "M"},
                          {"name", "process_name"},
                          {"pid", ++process},
                          {"args", {{"name", name}}}});
        const std::vector<RequestRecord>& requests = arm.timeline->ranks[rank];
        const std::vector<size_t> lanes = assign_lanes(requests);
        for (size_t i = 0; i < requests.size(); ++i) {
          const RequestRecord& request = requests[i];
          events.push_back({
              {"ph", "X"},
              {"name", fmt::format("{} {}", request.status, format_bytes(request.bytes))},
              {"pid", process},
              // Perfetto needs thread ids that no other process uses.
              {"tid", process * RequestLog::kCapacity + lanes[i]},
              {"ts", request.start * 1e6},
              {"dur", (request.end - request.start) * 1e6},
              {"args",
               {{"bytes", request.bytes},
                {"first_byte_ms", (request.first_byte - request.start) * 1e3}}},
          });
        }
      }
    }
  }
  return dump({{"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}}) + '\n';
}

}  // namespace headrace::bench
