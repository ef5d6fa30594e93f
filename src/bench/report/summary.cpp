#include "bench/report/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "bench/report/verdict.h"

namespace headrace::bench {
namespace {

bool is_measured_loader(const ArmResult& arm) { return !arm.runs.empty() && !arm.is_ceiling(); }

std::string outcome_of(const CaseResult& result) {
  const ArmResult* fastest = nullptr;
  std::string failures;
  for (const ArmResult& arm : result.arms) {
    if (arm.status == ArmStatus::kFailed) failures += fmt::format(" {} FAILED.", arm.loader);
    if (is_measured_loader(arm) &&
        (fastest == nullptr || median_of(arm, run_seconds) < median_of(*fastest, run_seconds))) {
      fastest = &arm;
    }
  }
  if (fastest == nullptr)
    return fmt::format("{}: no loader was measured.{}", result.name, failures);
  const std::optional<double> share = share_of_ceiling(result, *fastest);
  return fmt::format(
      "{}: {} takes {}{}{}.{}", result.name, fastest->loader,
      std::ranges::count_if(result.arms, is_measured_loader) > 1 ? "the least time, " : "",
      format_figure(median_of(*fastest, run_seconds), Unit::kSeconds),
      share ? ", at " + format_figure(share, Unit::kPercent) + " of the ceiling" : "", failures);
}

}  // namespace

Section summary_of(const Result& result) {
  Section section{"Verdict"};
  std::vector<ArmPair> pairs;
  for (const CaseResult& each : result.cases) {
    section.introduction.push_back(outcome_of(each));
    const auto first = std::ranges::find_if(each.arms, is_measured_loader);
    for (auto arm = first; arm != each.arms.end(); ++arm) {
      if (arm != first && is_measured_loader(*arm)) pairs.push_back({each.name, &*first, &*arm});
    }
  }
  const std::vector<Judgement> timings = judge(pairs, time_measure(), true);
  Table table{{"case", "loader", "against", "verdict", "time (95% interval)", "ratio"}, {}, 4};
  for (const Judgement& each : timings) {
    table.rows.push_back({each.pair.case_name, each.pair.after->loader, each.pair.before->loader,
                          each.words(), format_median(each.after, Unit::kSeconds),
                          fmt::format("{:.2f}x", 1 + each.change())});
  }
  section.tables.push_back(std::move(table));
  return section;
}

Section environment_of(const Result& result) {
  std::set<std::pair<std::string, std::string>> facts(result.environment.begin(),
                                                      result.environment.end());
  for (const CaseResult& each : result.cases) {
    for (const ArmResult& arm : each.arms) facts.insert(arm.versions.begin(), arm.versions.end());
  }
  Table table{{"name", "value"}, {}, 2};
  for (const auto& [name, value] : facts) table.rows.push_back({name, value});
  return {.title = "Environment", .tables = {std::move(table)}};
}

}  // namespace headrace::bench
