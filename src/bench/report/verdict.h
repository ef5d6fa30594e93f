#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bench/results/figures.h"

namespace headrace::bench {

/// A figure of which less is better.
struct Measure {
  std::string name;
  Unit unit = Unit::kSeconds;
  RunFigure figure;
  std::string less;  ///< Such as "faster".
  std::string more;
  double negligible = 0;  ///< Medians this close count as equal.
};

const Measure& time_measure();
/// Time, bytes, requests and memory.
const std::vector<Measure>& all_measures();

struct ArmPair {
  std::string case_name;
  const ArmResult* before = nullptr;
  const ArmResult* after = nullptr;
  bool shared_workers = false;  ///< Whether one worker made several of the runs.
};

bool shares_workers(const CaseResult& result);

enum class Verdict { kLess, kMore, kNoDifference, kTooFewRuns };

struct Judgement {
  ArmPair pair;
  const Measure* measure = nullptr;
  std::vector<double> before;
  std::vector<double> after;
  double p_value = 1;
  Verdict verdict = Verdict::kNoDifference;

  /// Of the medians; 0.1 means that `after` is a tenth more.
  double change() const;
  /// Such as "slower" or "too few runs".
  std::string words() const;
};

/// Judges the pairs together, leaving out those that lack the figure. Runs that were not
/// `interleaved` also differ by the machine's drift, so a larger change counts as none.
std::vector<Judgement> judge(std::span<const ArmPair> pairs, const Measure& measure,
                             bool interleaved);

/// The repeats that would show a slowdown of `share` in every one of these timings, if they have
/// fewer.
std::optional<size_t> repeats_needed(std::span<const Judgement> timings, double share);

/// What the reader must know before trusting these verdicts, and how to get better ones.
std::vector<std::string> caveats_of(std::span<const Judgement> timings);

/// "412 ms (398 ms to 440 ms)": the median, and its 95% interval where there is one.
std::string format_median(const std::vector<double>& values, Unit unit);

}  // namespace headrace::bench
