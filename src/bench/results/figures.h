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

using RunFigure = std::function<std::optional<double>(const Run&)>;
using RankField = std::optional<uint64_t> RankRun::*;

/// The figure of each run; empty if any run lacks it.
std::vector<double> values_of(const ArmResult& arm, const RunFigure& figure);
std::optional<double> median_of(const ArmResult& arm, const RunFigure& figure);

/// A field summed over the ranks, or over those of one host.
RunFigure sum_of(RankField field, std::optional<int> host = std::nullopt);
RunFigure metric_named(std::string name);
std::optional<double> run_seconds(const Run& run);
/// That of the rank that grew most.
std::optional<double> peak_memory(const Run& run);

/// Bytes read for each distinct byte that a host needs.
std::optional<double> read_amplification(const CaseResult& result, const ArmResult& arm);
/// The ceiling's median time over the arm's.
std::optional<double> share_of_ceiling(const CaseResult& result, const ArmResult& arm);

/// At the list prices of S3 and GCS.
double request_dollars(uint64_t reads, uint64_t writes);
std::optional<double> run_dollars(const Run& run);

std::string format_figure(std::optional<double> figure, Unit unit);
std::string format_dollars(double dollars);

}  // namespace headrace::bench
