#include "bench/results/figures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/units.h"

namespace headrace::bench {
namespace {

const ArmResult* fastest_arm(const CaseResult& result, bool among_ceilings) {
  const ArmResult* fastest = nullptr;
  for (const ArmResult& arm : result.arms) {
    if (arm.runs.empty() || arm.is_ceiling() != among_ceilings) continue;
    if (fastest == nullptr || median_of(arm, run_seconds) < median_of(*fastest, run_seconds)) {
      fastest = &arm;
    }
  }
  return fastest;
}

}  // namespace

std::vector<double> values_of(const ArmResult& arm, const RunFigure& figure) {
  std::vector<double> values;
  for (const Run& run : arm.runs) {
    const std::optional<double> value = figure(run);
    if (!value) return {};
    values.push_back(*value);
  }
  return values;
}

std::optional<double> median_of(const ArmResult& arm, const RunFigure& figure) {
  std::vector<double> values = values_of(arm, figure);
  if (values.empty()) return std::nullopt;
  return median(std::move(values));
}

RunFigure sum_of(RankField field, std::optional<int> host) {
  return [=](const Run& run) -> std::optional<double> {
    std::optional<double> sum;
    for (const RankRun& rank : run.ranks) {
      if (host && rank.host != *host) continue;
      if (!(rank.*field)) return std::nullopt;
      sum = sum.value_or(0) + static_cast<double>(*(rank.*field));
    }
    return sum;
  };
}

RunFigure metric_named(std::string name) {
  return [name = std::move(name)](const Run& run) -> std::optional<double> {
    const auto found = run.metrics.find(name);
    if (found == run.metrics.end()) return std::nullopt;
    return found->second;
  };
}

std::optional<double> run_seconds(const Run& run) { return run.seconds; }

std::optional<double> run_cpu_seconds(const Run& run) { return run.cpu_seconds; }

std::optional<double> cpu_seconds_per_gigabyte(const Run& run) {
  if (!run.cpu_seconds || run.logical_bytes == 0 || run.samples) return std::nullopt;
  return *run.cpu_seconds * 1e9 / static_cast<double>(run.logical_bytes);
}

std::optional<double> peak_memory(const Run& run) {
  std::optional<uint64_t> peak;
  for (const RankRun& rank : run.ranks) peak = std::max(peak, rank.peak_rss_bytes);
  return peak;
}

std::optional<double> read_amplification(const CaseResult& result, const ArmResult& arm) {
  const double needed =
      std::accumulate(result.host_bytes_needed.begin(), result.host_bytes_needed.end(), 0.0);
  const std::optional<double> read = median_of(arm, sum_of(&RankRun::bytes_read));
  if (!read || needed == 0) return std::nullopt;
  return *read / needed;
}

const ArmResult* fastest_loader(const CaseResult& result) { return fastest_arm(result, false); }

const ArmResult* best_ceiling(const CaseResult& result) { return fastest_arm(result, true); }

std::optional<double> share_of_ceiling(const CaseResult& result, const ArmResult& arm) {
  const ArmResult* ceiling = best_ceiling(result);
  if (ceiling == nullptr || arm.runs.empty()) return std::nullopt;
  return *median_of(*ceiling, run_seconds) / *median_of(arm, run_seconds);
}

double request_dollars(uint64_t reads, uint64_t writes) {
  return (static_cast<double>(reads) * 0.0004 + static_cast<double>(writes) * 0.005) / 1000;
}

std::optional<double> run_dollars(const Run& run) {
  if (run.store) {
    return request_dollars(run.store->requests - run.store->write_requests,
                           run.store->write_requests);
  }
  // A loader's own count does not tell listings from reads, so this is a little low.
  const std::optional<double> requests = sum_of(&RankRun::num_reads)(run);
  if (!requests) return std::nullopt;
  const auto count = static_cast<uint64_t>(*requests);
  const bool wrote = sum_of(&RankRun::bytes_written)(run).value_or(0) > 0;
  return wrote ? request_dollars(0, count) : request_dollars(count, 0);
}

std::string format_figure(std::optional<double> figure, Unit unit) {
  if (!figure) return kUnknown;
  switch (unit) {
    case Unit::kSeconds:
      return format_seconds(*figure);
    case Unit::kBytes:
      return format_bytes(*figure);
    case Unit::kPercent:
      return fmt::format("{:.0f}%", *figure * 100);
    case Unit::kNumber:
      break;
  }
  const bool whole = *figure >= 100 || *figure == std::floor(*figure);
  return whole && *figure >= 0 ? format_count(std::llround(*figure))
                               : fmt::format("{:.1f}", *figure);
}

std::string format_dollars(double dollars) {
  if (dollars > 0 && dollars < 0.00001) return "<$0.00001";
  return fmt::format("${:.{}f}", dollars, dollars >= 0.1 ? 2 : (dollars >= 0.001 ? 4 : 5));
}

}  // namespace headrace::bench
