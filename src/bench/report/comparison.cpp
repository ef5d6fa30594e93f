#include "bench/report/comparison.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "bench/report/verdict.h"

namespace headrace::bench {
namespace {

/// The slowdown that the advice on repeats is for, unless the gate allows more.
constexpr double kSlowdownToCatch = 0.15;

struct Matching {
  std::vector<ArmPair> pairs;
  std::vector<std::string> warnings;
  std::vector<std::string> broken;  ///< Arms that failed in B.
  /// Loaders and cases that could not be compared. A gate must not pass what it has not seen.
  std::vector<std::string> unmeasured;
};

template <typename Item>
const Item* find_by(const std::vector<Item>& items, std::string Item::* field,
                    const std::string& name) {
  const auto found = std::ranges::find(items, name, field);
  return found == items.end() ? nullptr : &*found;
}

/// "KEY: A against B" for each key on which two maps differ.
template <typename Map, typename Show>
std::vector<std::string> differences(const Map& a, const Map& b,
                                     const std::set<std::string>& ignored, Show show) {
  Map both = a;
  both.insert(b.begin(), b.end());
  std::vector<std::string> lines;
  for (const auto& entry : both) {
    const auto side = [&](const Map& map) {
      return map.contains(entry.first) ? show(map.at(entry.first)) : "unset";
    };
    if (ignored.contains(entry.first) || side(a) == side(b)) continue;
    lines.push_back(fmt::format("{}: {} against {}", entry.first, side(a), side(b)));
  }
  return lines;
}

void match_arms(const CaseResult& a, const CaseResult& b, const std::string& name_a,
                const std::string& name_b, Matching& matching) {
  const ArmResult* before = find_by(a.arms, &ArmResult::loader, name_a);
  const ArmResult* after = find_by(b.arms, &ArmResult::loader, name_b);
  if (after != nullptr && after->status == ArmStatus::kFailed) {
    matching.broken.push_back(fmt::format("{}, {}: FAILED: {}", b.name, name_b, after->message));
  } else if (after == nullptr || after->runs.empty()) {
    const ArmResult* known = after != nullptr ? after : before;
    const std::string cause =
        after != nullptr && !after->message.empty() ? " (" + after->message + ')' : "";
    matching.warnings.push_back(fmt::format("{}: B has no runs of {}{}.", a.name, name_b, cause));
    // With two named arms, a case that has neither is about something else.
    if (known != nullptr && !known->is_ceiling())
      matching.unmeasured.push_back(a.name + ", " + name_b);
  } else if (before == nullptr || before->runs.empty()) {
    matching.warnings.push_back(fmt::format("{}: A has no runs of {}.", a.name, name_a));
    // B may add an arm, or mend one that failed.
    if (before != nullptr && before->status == ArmStatus::kSkipped && !after->is_ceiling())
      matching.unmeasured.push_back(a.name + ", " + name_a);
  } else {
    matching.pairs.push_back({a.name, before, after, shares_workers(a) || shares_workers(b)});
  }
}

void match_case(const CaseResult& a, const CaseResult& b, const ComparisonOptions& options,
                Matching& matching) {
  if (a.fixture != b.fixture) {
    matching.warnings.push_back(
        fmt::format("{}: the fixtures differ ({} against {}).", a.name, a.fixture, b.fixture));
  }
  const auto settings = differences(a.params.values, b.params.values,
                                    {"repeats", "runs_per_worker", "detect", "timeout"},
                                    [](const ParamValue& value) { return format_value(value); });
  if (!settings.empty()) {
    matching.warnings.push_back(
        fmt::format("{}: the settings differ ({}).", a.name, join(settings, "; ")));
  }
  if (!options.arm_a.empty()) return match_arms(a, b, options.arm_a, options.arm_b, matching);
  for (const ArmResult& arm : a.arms) match_arms(a, b, arm.loader, arm.loader, matching);
  for (const ArmResult& arm : b.arms) {
    if (find_by(a.arms, &ArmResult::loader, arm.loader) != nullptr) continue;
    match_arms(a, b, arm.loader, arm.loader, matching);
  }
}

Matching match(const Result& a, const Result& b, const ComparisonOptions& options) {
  Matching matching;
  const auto environment =
      differences(a.environment, b.environment, {"started", "revision", "headrace"},
                  [](const std::string& value) { return value; });
  if (!environment.empty()) {
    matching.warnings.push_back("The environments differ (" + join(environment, "; ") + ").");
  }
  for (const CaseResult& before : a.cases) {
    if (const CaseResult* after = find_by(b.cases, &CaseResult::name, before.name)) {
      match_case(before, *after, options, matching);
    } else {
      matching.warnings.push_back(before.name + ": the case is missing from B.");
      matching.unmeasured.push_back(before.name);
    }
  }
  for (const CaseResult& after : b.cases) {
    if (find_by(a.cases, &CaseResult::name, after.name) != nullptr) continue;
    matching.warnings.push_back(after.name + ": the case is missing from A.");
  }
  return matching;
}

std::string arm_label(const ArmPair& pair) {
  if (pair.before->loader == pair.after->loader) return pair.after->loader;
  return pair.before->loader + " to " + pair.after->loader;
}

std::string format_change(double change) {
  return std::isfinite(change) ? fmt::format("{:+.1f}%", change * 100) : "from 0";
}

Table table_of(const Measure& measure, const std::vector<Judgement>& judgements) {
  Table table{{"case", "arm", measure.name, "A", "B", "change", "p"}, {}, 3};
  for (const Judgement& each : judgements) {
    table.rows.push_back({each.pair.case_name, arm_label(each.pair), each.words(),
                          format_median(each.before, measure.unit),
                          format_median(each.after, measure.unit), format_change(each.change()),
                          fmt::format("{:.2g}", each.p_value)});
  }
  return table;
}

std::string headline(const std::vector<Judgement>& timings, size_t broken) {
  std::vector<std::string> parts;
  if (broken > 0) parts.push_back(fmt::format("failed in {}", broken));
  for (const Verdict verdict :
       {Verdict::kMore, Verdict::kLess, Verdict::kTooFewRuns, Verdict::kNoDifference}) {
    const auto count = std::ranges::count(timings, verdict, &Judgement::verdict);
    if (count == 0) continue;
    const std::string words = std::ranges::find(timings, verdict, &Judgement::verdict)->words();
    if (broken == 0 && count == std::ssize(timings)) return "B against A: " + words;
    parts.push_back(fmt::format("{} in {}", words, count));
  }
  return fmt::format("B against A: {} of {}", join(parts, ", "), timings.size() + broken);
}

/// The ceiling measures the store and the machine, so it never counts against a loader.
bool is_ceiling(const Judgement& each) { return each.pair.after->is_ceiling(); }

std::optional<std::string> regression_in(const Judgement& each, double tolerance) {
  const bool unproven = each.verdict == Verdict::kTooFewRuns && each.measure == &time_measure();
  if ((each.verdict != Verdict::kMore && !unproven) || each.change() <= tolerance ||
      is_ceiling(each)) {
    return std::nullopt;
  }
  return fmt::format("Regression in {}, {}: {} {}, past the {:g}% allowed{}.", each.pair.case_name,
                     arm_label(each.pair), each.measure->name, format_change(each.change()),
                     tolerance * 100,
                     unproven ? ", with too few runs to put it down to noise" : "");
}

std::optional<std::string> gap_in_gate(const Matching& matching) {
  if (!matching.unmeasured.empty()) {
    return fmt::format(
        "The gate fails, since this was not measured on both sides: {}. Run it, or leave it out of "
        "both.",
        join(matching.unmeasured, "; "));
  }
  const auto of_loader = [](const ArmPair& pair) { return !pair.after->is_ceiling(); };
  if (!matching.broken.empty() || std::ranges::any_of(matching.pairs, of_loader))
    return std::nullopt;
  return "The gate fails, since only a ceiling was compared, and no loader.";
}

std::vector<std::string> advice_on(const std::vector<Judgement>& timings, double slowdown) {
  std::vector<std::string> lines = caveats_of(timings);
  for (const Judgement& each : timings) {
    if (!is_ceiling(each) || (each.verdict != Verdict::kLess && each.verdict != Verdict::kMore))
      continue;
    lines.push_back(
        fmt::format("{}: the ceiling is {} too, so the store or the machine changed; run both as "
                    "arms of one case.",
                    each.pair.case_name, each.words()));
  }
  if (const auto repeats = repeats_needed(timings, slowdown)) {
    lines.push_back(fmt::format("With this much noise, use --repeats {} to catch a {:g}% slowdown.",
                                *repeats, slowdown * 100));
  }
  return lines;
}

}  // namespace

Comparison compare_results(const Result& a, const Result& b, const ComparisonOptions& options) {
  const Matching matching = match(a, b, options);
  if (matching.pairs.empty() && matching.broken.empty()) {
    const std::string cause =
        matching.warnings.empty() ? "There are no cases." : matching.warnings.back();
    fail(ErrorKind::kUsage,
         "nothing to compare. {} Give cases the same --name, and pair arms with --arms", cause);
  }
  Comparison comparison{.regression = options.tolerance && !matching.broken.empty()};
  Section& section = comparison.section;
  section.introduction = {
      "Medians, with 95% intervals from six runs up. The rank test allows a 1% chance of a false "
      "alarm over all the rows of a table."};
  section.findings = matching.broken;
  std::vector<std::string> advice;
  for (const Measure& measure : all_measures()) {
    const std::vector<Judgement> judgements = judge(matching.pairs, measure, &a == &b);
    section.tables.push_back(table_of(measure, judgements));
    if (&measure == &time_measure()) {
      section.title = headline(judgements, matching.broken.size());
      if (!matching.unmeasured.empty())
        section.title += fmt::format("; {} not compared", matching.unmeasured.size());
      advice = advice_on(judgements, std::max(kSlowdownToCatch, options.tolerance.value_or(0)));
    }
    for (const Judgement& each : judgements) {
      const auto line = options.tolerance ? regression_in(each, *options.tolerance) : std::nullopt;
      if (!line) continue;
      section.findings.push_back(*line);
      comparison.regression = true;
    }
  }
  if (options.tolerance) {
    if (const auto line = gap_in_gate(matching)) {
      section.findings.push_back(*line);
      comparison.regression = true;
    }
  }
  for (const std::string& line : matching.warnings) section.findings.push_back("Warning: " + line);
  section.findings.insert(section.findings.end(), advice.begin(), advice.end());
  return comparison;
}

}  // namespace headrace::bench
