#include "bench/report/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/bytes.h"

namespace headrace::bench {
namespace {

constexpr double kNegligibleChange = 0.02;
constexpr double kNegligibleChangeApart = 0.08;

std::optional<double> bytes_moved(const Run& run) {
  const std::optional<double> read = sum_of(&RankRun::bytes_read)(run);
  const std::optional<double> written = sum_of(&RankRun::bytes_written)(run);
  if (!read && !written) return std::nullopt;
  return read.value_or(0) + written.value_or(0);
}

}  // namespace

const std::vector<Measure>& all_measures() {
  static const std::vector<Measure> all{
      {"time", Unit::kSeconds, run_seconds, "faster", "slower"},
      {"bytes", Unit::kBytes, bytes_moved, "fewer bytes", "more bytes"},
      {"requests", Unit::kNumber, sum_of(&RankRun::num_reads), "fewer requests", "more requests"},
      // Allocators keep a few megabytes more in one process than in the next.
      {"memory", Unit::kBytes, peak_memory, "less memory", "more memory", 32.0 * kMiB},
  };
  return all;
}

const Measure& time_measure() { return all_measures().front(); }

double Judgement::change() const {
  return median(after) == median(before) ? 0 : median(after) / median(before) - 1;
}

std::string Judgement::words() const {
  if (verdict == Verdict::kTooFewRuns) return "too few runs";
  if (verdict == Verdict::kNoDifference) return "no detectable difference";
  return verdict == Verdict::kLess ? measure->less : measure->more;
}

std::vector<Judgement> judge(std::span<const ArmPair> pairs, const Measure& measure,
                             bool interleaved) {
  std::vector<Judgement> all;
  std::vector<double> p_values;
  for (const ArmPair& pair : pairs) {
    Judgement each{pair, &measure, values_of(*pair.before, measure.figure),
                   values_of(*pair.after, measure.figure)};
    if (each.before.empty() || each.after.empty()) continue;
    p_values.push_back(each.p_value = rank_test(each.before, each.after));
    all.push_back(std::move(each));
  }
  const std::vector<bool> real = significant(p_values, kFalseAlarmLevel);
  const bool drifts = !interleaved && measure.unit == Unit::kSeconds;
  for (size_t i = 0; i < all.size(); ++i) {
    Judgement& each = all[i];
    const bool notable =
        std::abs(each.change()) > (drifts ? kNegligibleChangeApart : kNegligibleChange) &&
        std::abs(median(each.after) - median(each.before)) > measure.negligible;
    if (real[i] && notable) {
      each.verdict = each.change() < 0 ? Verdict::kLess : Verdict::kMore;
    } else if (!real[i] && least_p_value(each.before.size(), each.after.size()) >
                               kFalseAlarmLevel / all.size()) {
      each.verdict = Verdict::kTooFewRuns;
    }
  }
  return all;
}

std::optional<size_t> repeats_needed(std::span<const Judgement> timings, double share) {
  std::optional<size_t> needed;
  for (const Judgement& each : timings) {
    const size_t runs = std::min(each.before.size(), each.after.size());
    if (runs < 2) continue;
    const size_t enough =
        sample_size_for(each.before, each.after, 1 + share, kFalseAlarmLevel / timings.size());
    if (enough > runs) needed = std::max(needed.value_or(0), enough);
  }
  return needed;
}

std::string format_median(const std::vector<double>& values, Unit unit) {
  std::string text = format_figure(median(values), unit);
  const std::optional<Interval> interval = median_interval(values);
  if (!interval) return text;
  const std::string low = format_figure(interval->low, unit);
  const std::string high = format_figure(interval->high, unit);
  return low == high ? text : fmt::format("{} ({} to {})", text, low, high);
}

}  // namespace headrace::bench
