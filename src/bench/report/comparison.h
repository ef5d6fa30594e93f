#pragma once

#include <optional>
#include <string>

#include "bench/report/document.h"
#include "bench/results/result.h"

namespace headrace::bench {

struct ComparisonOptions {
  /// With these, one arm of A is compared with another of B; else each arm with its namesake.
  std::string arm_a;
  std::string arm_b;
  /// The share by which a figure may grow before it is a regression; unset gates nothing.
  std::optional<double> tolerance;
};

struct Comparison {
  Section section;
  bool regression = false;
};

/// Says how `b` differs from `a`. They may be one object, whose arms then ran interleaved. Throws
/// kUsage if they have nothing in common.
Comparison compare_results(const Result& a, const Result& b, const ComparisonOptions& options);

}  // namespace headrace::bench
