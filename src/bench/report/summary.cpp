#include "bench/report/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "bench/report/answer.h"
#include "bench/report/verdict.h"

namespace headrace::bench {
namespace {

using ArmsOfPair = std::pair<const ArmResult*, const ArmResult*>;

std::string summary_line(const CaseResult& result) {
  std::string failures;
  for (const ArmResult& arm : result.arms) {
    if (arm.status == ArmStatus::kFailed) failures += fmt::format(" {} FAILED.", arm.loader);
  }
  const ArmResult* fastest = fastest_loader(result);
  if (fastest == nullptr)
    return fmt::format("{}: no loader was measured.{}", result.name, failures);
  const std::optional<double> share = share_of_ceiling(result, *fastest);
  return fmt::format("{}: {} takes {}{}{}; the limit is {}.{}", result.name, fastest->loader,
                     std::ranges::count_if(result.arms, &ArmResult::is_measured_loader) > 1
                         ? "the least time, "
                         : "",
                     format_figure(median_of(*fastest, run_seconds), Unit::kSeconds),
                     share ? ", at " + format_share(*share) + " of the ceiling" : "",
                     limit_of(result, *fastest).name, failures);
}

/// A row for each judgement, of which `against(pair)` names the other side.
template <typename Against>
Table verdict_table(const std::vector<Judgement>& timings, const Against& against) {
  Table table{{"case", "loader", "against", "verdict", "time (95% interval)", "ratio"}, {}, 4};
  for (const Judgement& each : timings) {
    table.rows.push_back({each.pair.case_name, each.pair.after->loader, against(each.pair),
                          each.words(), format_median(each.after, Unit::kSeconds),
                          fmt::format("{:.2f}x", 1 + each.change())});
  }
  return table;
}

std::vector<ArmPair> pairs_within_cases(const Result& result) {
  std::vector<ArmPair> pairs;
  for (const CaseResult& each : result.cases) {
    const auto first = std::ranges::find_if(each.arms, &ArmResult::is_measured_loader);
    for (auto arm = first; arm != each.arms.end(); ++arm) {
      if (arm == first || !arm->is_measured_loader()) continue;
      pairs.push_back({each.name, &*first, &*arm, shares_workers(each)});
    }
  }
  return pairs;
}

/// Pairs each loader with itself at the first value of each swept key, all else being equal.
/// `labels` names that value, by the two arms.
std::vector<ArmPair> pairs_within_sweeps(const Result& result,
                                         std::map<ArmsOfPair, std::string>& labels) {
  std::vector<ArmPair> pairs;
  std::map<std::tuple<int, std::string, decltype(Params::values)>, const CaseResult*> firsts;
  for (const CaseResult& each : result.cases) {
    for (const std::string& key : each.swept) {
      auto others = each.params.values;
      std::erase_if(others, [&](const auto& entry) {
        return entry.first == key || std::ranges::count(each.swept, entry.first) == 0;
      });
      const CaseResult& first = *firsts.try_emplace({each.sweep, key, others}, &each).first->second;
      if (&first == &each || !first.params.values.contains(key)) continue;
      for (const ArmResult& arm : each.arms) {
        const auto before = std::ranges::find(first.arms, arm.loader, &ArmResult::loader);
        if (!arm.is_measured_loader() || before == first.arms.end()) continue;
        pairs.push_back({each.name, &*before, &arm, shares_workers(each)});
        labels[{&*before, &arm}] = key + '=' + format_value(first.params.values.at(key));
      }
    }
  }
  return pairs;
}

}  // namespace

Section summary_of(const Result& result) {
  Section section{"Verdict"};
  for (const CaseResult& each : result.cases) section.introduction.push_back(summary_line(each));
  std::map<ArmsOfPair, std::string> labels;
  const std::vector<Judgement> arms = judge(pairs_within_cases(result), time_measure(), true);
  const std::vector<Judgement> values =
      judge(pairs_within_sweeps(result, labels), time_measure(), false);
  section.tables = {verdict_table(arms, [](const ArmPair& pair) { return pair.before->loader; }),
                    verdict_table(values, [&](const ArmPair& pair) {
                      return labels.at({pair.before, pair.after});
                    })};
  // The larger table needs the more runs.
  section.findings = caveats_of(arms.size() >= values.size() ? arms : values);
  if (section.findings.empty())
    section.findings = caveats_of(arms.size() >= values.size() ? values : arms);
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
