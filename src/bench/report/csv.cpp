#include "bench/report/csv.h"

#include <fmt/format.h>

#include <set>

#include "base/text.h"
#include "bench/report/answer.h"
#include "bench/results/figures.h"

namespace headrace::bench {
namespace {

struct Column {
  std::string name;
  RunFigure figure;
};

/// Quotes as RFC 4180 does, and keeps a spreadsheet from taking the text for a formula.
std::string text_cell(std::string_view text) {
  std::string cell = printable(text);
  if (trim(cell).find_first_of("=+-@") == 0) cell.insert(0, 1, '\'');
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  return '"' + join(split(cell, '"'), "\"\"") + '"';
}

std::string setting_cell(const CaseResult& result, const ArmResult& arm, const std::string& key) {
  const Params& params = arm.overrides.values.contains(key) ? arm.overrides : result.params;
  return params.values.contains(key) ? text_cell(format_value(params.values.at(key))) : "";
}

std::vector<Column> figure_columns(const std::set<std::string>& metrics) {
  std::vector<Column> columns{
      {"seconds", run_seconds},
      {"cpu_seconds", run_cpu_seconds},
      {"cpu_seconds_per_gb", cpu_seconds_per_gigabyte},
      {"logical_bytes", [](const Run& run) { return run.logical_bytes; }},
      {"samples", [](const Run& run) { return run.samples; }},
      {"bytes_needed", sum_of(&RankRun::bytes_needed)},
      {"bytes_read", sum_of(&RankRun::bytes_read)},
      {"bytes_written", sum_of(&RankRun::bytes_written)},
      {"bytes_exchanged", sum_of(&RankRun::bytes_exchanged)},
      {"requests", sum_of(&RankRun::num_reads)},
      {"retries", sum_of(&RankRun::retries)},
      {"peak_rss_bytes", peak_memory},
      {"dollars", run_dollars},
  };
  for (const std::string& name : metrics) columns.push_back({name, metric_named(name)});
  return columns;
}

}  // namespace

std::string render_csv(const Result& result) {
  std::set<std::string> keys;
  std::set<std::string> metrics;
  for (const CaseResult& each : result.cases) {
    for (const auto& entry : each.params.values) keys.insert(entry.first);
    for (const ArmResult& arm : each.arms) {
      for (const auto& entry : arm.overrides.values) keys.insert(entry.first);
      for (const Run& run : arm.runs) {
        for (const auto& entry : run.metrics) metrics.insert(entry.first);
      }
    }
  }
  const std::vector<Column> columns = figure_columns(metrics);

  std::string csv = "case,workload,loader,status,message,answer";
  for (const std::string& key : keys) csv += ',' + text_cell(key);
  csv += ",run";
  for (const Column& column : columns) csv += ',' + text_cell(column.name);
  csv += '\n';
  for (const CaseResult& each : result.cases) {
    const std::string answer = text_cell(answer_of(each));
    for (const ArmResult& arm : each.arms) {
      std::string lead = fmt::format("{},{},{},{},{},{}", text_cell(each.name),
                                     text_cell(each.workload), text_cell(arm.loader),
                                     status_name(arm.status), text_cell(arm.message), answer);
      for (const std::string& key : keys) lead += ',' + setting_cell(each, arm, key);
      if (arm.runs.empty()) csv += lead + std::string(columns.size() + 1, ',') + '\n';
      for (size_t i = 0; i < arm.runs.size(); ++i) {
        csv += fmt::format("{},{}", lead, i + 1);
        for (const Column& column : columns) {
          const std::optional<double> value = column.figure(arm.runs[i]);
          csv += value ? fmt::format(",{}", *value) : ",";
        }
        csv += '\n';
      }
    }
  }
  return csv;
}

}  // namespace headrace::bench
