#include "bench/report/card.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "base/units.h"
#include "bench/report/answer.h"
#include "bench/report/timeline.h"
#include "bench/results/figures.h"
#include "bench/workloads/ceiling.h"
#include "bench/workloads/workload.h"

namespace headrace::bench {
namespace {

constexpr double kNotableSpread = 0.3;
constexpr int kMaxHostsShown = 16;

using Figure = std::optional<double>;

/// Half the distance from the fastest run to the slowest, as a share of the median.
Figure spread_of(const ArmResult& arm) {
  const std::vector<double> seconds = values_of(arm, run_seconds);
  if (seconds.size() < 2) return std::nullopt;
  return (std::ranges::max(seconds) - std::ranges::min(seconds)) / 2 / median(seconds);
}

std::string throughput_of(const ArmResult& arm) {
  const Run& first = arm.runs.front();
  const double seconds = *median_of(arm, run_seconds);
  if (first.samples) return format_figure(*first.samples / seconds, Unit::kNumber) + " images/s";
  return format_bytes(first.logical_bytes / seconds) + "/s";
}

Table arms_table(const CaseResult& result) {
  Table table{{"loader", "time", "spread", "throughput", "of ceiling", "read/needed", "CPU",
               "CPU/GB", "memory/rank", "cost"}};
  for (const ArmResult& arm : result.arms) {
    if (arm.runs.empty()) continue;
    const Figure spread = spread_of(arm);
    const Figure amplification = read_amplification(result, arm);
    const bool local = settings_from<CommonSettings>(result.params).store == "local";
    const Figure dollars = local ? Figure() : median_of(arm, run_dollars);
    table.rows.push_back({
        arm.loader,
        format_figure(median_of(arm, run_seconds), Unit::kSeconds),
        spread ? "+-" + format_figure(spread, Unit::kPercent) : kUnknown,
        throughput_of(arm),
        format_figure(share_of_ceiling(result, arm), Unit::kPercent),
        amplification ? fmt::format("{:.2f}x", *amplification) : kUnknown,
        format_figure(median_of(arm, run_cpu_seconds), Unit::kSeconds),
        format_figure(median_of(arm, cpu_seconds_per_gigabyte), Unit::kSeconds),
        format_figure(median_of(arm, peak_memory), Unit::kBytes),
        dollars ? format_dollars(*dollars) : kUnknown,
    });
  }
  table.drop_empty_columns();
  return table;
}

Table metrics_table(const CaseResult& result, const std::vector<MetricColumn>& columns) {
  Table table{{"loader"}};
  for (const MetricColumn& column : columns) table.headings.push_back(column.heading);
  for (const ArmResult& arm : result.arms) {
    std::vector<std::string> row{arm.loader};
    for (const MetricColumn& column : columns) {
      row.push_back(format_figure(median_of(arm, metric_named(column.key)), column.unit));
    }
    if (std::ranges::count(row, kUnknown) < std::ssize(columns)) table.rows.push_back(row);
  }
  table.drop_empty_columns();
  return table;
}

/// The rank of this host with the longest median time.
std::string slowest_rank(const ArmResult& arm, int host) {
  std::pair<Figure, int> slowest;
  const std::vector<RankRun>& ranks = arm.runs.front().ranks;
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i].host != host) continue;
    const Figure seconds = median_of(arm, [&](const Run& run) {
      return i < run.ranks.size() ? run.ranks[i].seconds : Figure();
    });
    slowest = std::max(slowest, {seconds, ranks[i].rank});
  }
  if (!slowest.first) return kUnknown;
  return fmt::format("{} ({})", slowest.second, format_seconds(*slowest.first));
}

int host_count(const ArmResult& arm) {
  return arm.runs.empty() || arm.runs[0].ranks.empty() ? 0 : arm.runs[0].ranks.back().host + 1;
}

Figure peak_in_flight(const ArmResult& arm, int host) {
  if (!arm.timeline) return std::nullopt;
  const std::vector<RankRun>& ranks = arm.runs.front().ranks;
  std::vector<std::vector<RequestRecord>> of_host;
  for (size_t i = 0; i < std::min(ranks.size(), arm.timeline->ranks.size()); ++i) {
    if (ranks[i].host == host) of_host.push_back(arm.timeline->ranks[i]);
  }
  return peak_bytes_in_flight(of_host);
}

Table hosts_table(const CaseResult& result) {
  Table table{{"loader", "host", "needed", "read", "written", "exchanged", "requests", "retries",
               "peak in flight", "slowest rank"}};
  for (const ArmResult& arm : result.arms) {
    for (int host = 0; host < std::min(host_count(arm), kMaxHostsShown); ++host) {
      const auto total = [&](RankField field) { return median_of(arm, sum_of(field, host)); };
      const auto unless_zero = [](Figure figure) { return figure > 0 ? figure : Figure(); };
      const Figure requests = total(&RankRun::num_reads);
      const bool known = host < std::ssize(result.host_bytes_needed);
      table.rows.push_back({
          arm.loader,
          std::to_string(host),
          format_figure(known ? result.host_bytes_needed[host] : Figure(), Unit::kBytes),
          format_figure(total(&RankRun::bytes_read), Unit::kBytes),
          format_figure(unless_zero(total(&RankRun::bytes_written)), Unit::kBytes),
          format_figure(unless_zero(total(&RankRun::bytes_exchanged)), Unit::kBytes),
          format_figure(requests ? std::round(*requests) : requests, Unit::kNumber),
          format_figure(unless_zero(total(&RankRun::retries)), Unit::kNumber),
          format_figure(peak_in_flight(arm, host), Unit::kBytes),
          slowest_rank(arm, host),
      });
    }
  }
  table.drop_empty_columns();
  return table;
}

/// Says which ceiling counts, where they differ.
std::optional<std::string> ceilings_finding(const CaseResult& result) {
  const ArmResult* best = best_ceiling(result);
  for (const ArmResult& arm : result.arms) {
    const Figure share = share_of_ceiling(result, arm);
    if (!arm.is_ceiling() || !share || *share >= kNearCeiling) continue;
    return fmt::format("{} is {:.1f} times as fast as {}, so it is the ceiling here.", best->loader,
                       1 / *share, arm.loader);
  }
  return std::nullopt;
}

/// What an arm is, for a reader who did not write the suite.
std::string nature_of(const ArmResult& arm) {
  const std::string loader = arm.definition.contains("loader") ? arm.definition.at("loader") : "";
  if (arm.is_ceiling())
    return loader == crt_loader().name ? "a bare transfer by AWS's client, which keeps no bytes"
                                       : "a bare transfer";
  return arm.role == Role::kOurs ? "Headrace" : "another loader";
}

std::string settings_text(const Params& params) {
  std::vector<std::string> pairs;
  pairs.reserve(params.values.size());
  for (const auto& [key, value] : params.values) pairs.push_back(key + '=' + format_value(value));
  return join(pairs, ", ");
}

std::vector<std::string> findings_of(const CaseResult& result, const Workload* workload) {
  std::vector<std::string> findings;
  for (const ArmResult& arm : result.arms) {
    if (arm.status != ArmStatus::kOk) {
      findings.push_back(fmt::format("{} {}: {}", arm.loader,
                                     arm.status == ArmStatus::kFailed ? "FAILED" : "skipped",
                                     arm.message));
    }
  }
  std::ranges::move(trouble_with_store(result), std::back_inserter(findings));
  if (const auto finding = ceilings_finding(result)) findings.push_back(*finding);
  if (workload != nullptr && workload->diagnose != nullptr) {
    std::ranges::move(workload->diagnose(result), std::back_inserter(findings));
  }
  for (const ArmResult& arm : result.arms) {
    if (spread_of(arm) > kNotableSpread) {
      findings.push_back(arm.loader +
                         ": the runs differ widely; use more repeats or a quieter machine.");
    }
  }
  if (std::ranges::any_of(result.arms,
                          [](auto& arm) { return host_count(arm) > kMaxHostsShown; })) {
    findings.push_back(fmt::format("Only the first {} hosts are shown.", kMaxHostsShown));
  }
  findings.insert(findings.end(), result.notes.begin(), result.notes.end());
  return findings;
}

}  // namespace

Section card_of(const CaseResult& result) {
  const Workload* workload = known_workload(result.workload);
  Section card{result.description.empty() ? result.name : result.name + ": " + result.description};
  card.answer = answer_of(result);
  if (!result.store.empty()) {
    const std::string source = settings_from<CommonSettings>(result.params).source;
    card.introduction.push_back(fmt::format("Source: {}. Store: {}.", source, result.store));
  }
  const auto measured =
      std::ranges::find_if(result.arms, [](auto& arm) { return !arm.runs.empty(); });
  if (measured != result.arms.end()) {
    const size_t runs = measured->runs.size();
    card.introduction.push_back(fmt::format(
        "{}; bytes and requests {}.",
        runs == 1 ? "One verified run" : fmt::format("Medians of {} verified runs", runs),
        measured->runs[0].store ? "counted by the server" : "as each loader reports them"));
  }
  card.tables.push_back(arms_table(result));
  if (workload != nullptr) card.tables.push_back(metrics_table(result, workload->metrics));
  card.tables.push_back(hosts_table(result));
  card.findings = findings_of(result, workload);
  return card;
}

Section full_card_of(const CaseResult& result) {
  Section card = card_of(result);
  if (best_ceiling(result) != nullptr) {
    card.introduction.emplace_back(
        "A ceiling moves the bytes that each host needs with bare parallel requests, and parses "
        "nothing: it shows what the store and the machine allow.");
  }
  Table arms{{"loader", "is", "with"}, {}, 3};
  for (const ArmResult& arm : result.arms) {
    Params own = arm.overrides;
    own.values.insert(arm.definition.begin(), arm.definition.end());
    std::erase_if(own.values,
                  [&](const auto& entry) { return entry.second == ParamValue(arm.loader); });
    arms.rows.push_back({arm.loader, nature_of(arm),
                         own.values.empty() ? "the case's settings" : settings_text(own)});
  }
  card.tables.push_back(latency_table(result));
  card.tables.push_back(std::move(arms));
  if (!result.params.values.empty())
    card.findings.push_back("The case's settings: " + settings_text(result.params) + '.');
  return card;
}

}  // namespace headrace::bench
