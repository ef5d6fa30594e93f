#include "bench/report/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "bench/cases/case.h"

namespace headrace::bench {
namespace {

constexpr double kNegligibleChange = 0.02;
constexpr double kNegligibleChangeApart = 0.08;
/// Two processes of one program do not differ by more.
constexpr double kLuckOfAProcess = 0.5;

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

bool shares_workers(const CaseResult& result) {
  return settings_from<CommonSettings>(result.params).runs_per_worker > 1;
}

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
    // A gap that the runs show already needs no word on noise.
    const bool apart = each.p_value <= least_p_value(each.before.size(), each.after.size()) * 1.001;
    if (runs < 2 || (apart && std::abs(each.change()) > share)) continue;
    const size_t enough =
        sample_size_for(each.before, each.after, 1 + share, kFalseAlarmLevel / timings.size());
    if (enough > runs) needed = std::max(needed.value_or(0), enough);
  }
  return needed;
}

std::vector<std::string> caveats_of(std::span<const Judgement> timings) {
  std::vector<std::string> lines;
  if (std::ranges::find(timings, Verdict::kTooFewRuns, &Judgement::verdict) != timings.end()) {
    lines.push_back(
        fmt::format("So few runs cannot pass the test, however far apart they lie; --repeats {} "
                    "settles a clear gap.",
                    least_sample_size(kFalseAlarmLevel / static_cast<double>(timings.size()))));
  }
  if (std::ranges::any_of(timings, [](const Judgement& each) {
        return each.pair.shared_workers && std::abs(each.change()) < kLuckOfAProcess &&
               (each.verdict == Verdict::kLess || each.verdict == Verdict::kMore);
      })) {
    lines.emplace_back(
        "The runs of one worker share its luck, so a small difference may be a false alarm; "
        "confirm it with --runs-per-worker 1.");
  }
  return lines;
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
