#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bench/results/result.h"
#include "bench/results/statistics.h"

// Figures derived from raw runs. Each is unset where the runs do not hold what it needs.
namespace headrace::bench {

/// A figure that is not known.
inline constexpr const char* kUnknown = "-";

/// A read amplification above this earns a diagnosis.
inline constexpr double kNotableOverRead = 1.1;

/// A loader that reaches this share of the ceiling is not the limit.
inline constexpr double kNearCeiling = 0.85;
/// From this share of the cores, it is they that are the limit.
inline constexpr double kBusyCores = 0.75;

/// What keeps an arm from going faster. It reads "The limit is NAME: EVIDENCE; REMEDY."
struct Limit {
  std::string name;      ///< Such as "decoding, not the store".
  std::string evidence;  ///< A clause with a figure.
  std::string remedy;
};

using RunFigure = std::function<std::optional<double>(const Run&)>;
using RankField = std::optional<uint64_t> RankRun::*;

/// The figure of each run; empty if any run lacks it.
std::vector<double> values_of(const ArmResult& arm, const RunFigure& figure);
std::optional<double> median_of(const ArmResult& arm, const RunFigure& figure);

/// A field summed over the ranks, or over those of one host.
RunFigure sum_of(RankField field, std::optional<int> host = std::nullopt);
RunFigure metric_named(std::string name);
std::optional<double> run_seconds(const Run& run);
std::optional<double> run_cpu_seconds(const Run& run);
/// Of the data's own size, in powers of 1,000.
std::optional<double> cpu_seconds_per_gigabyte(const Run& run);
/// That of the rank that grew most.
std::optional<double> peak_memory(const Run& run);

/// The measured loader with the least median time, or null.
const ArmResult* fastest_loader(const CaseResult& result);

/// Bytes read for each distinct byte that a host needs.
std::optional<double> read_amplification(const CaseResult& result, const ArmResult& arm);
/// The fastest of the measured ceilings, or null.
const ArmResult* best_ceiling(const CaseResult& result);
/// Its median time over the arm's.
std::optional<double> share_of_ceiling(const CaseResult& result, const ArmResult& arm);

/// At the list prices of S3 and GCS.
double request_dollars(uint64_t reads, uint64_t writes);
std::optional<double> run_dollars(const Run& run);

std::string format_figure(std::optional<double> figure, Unit unit);
inline std::string format_share(double share) { return format_figure(share, Unit::kPercent); }
std::string format_dollars(double dollars);

}  // namespace headrace::bench
