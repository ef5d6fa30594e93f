#include "bench/report/html.h"

#include <fmt/format.h>

#include "bench/report/card.h"
#include "bench/report/charts.h"
#include "bench/report/summary.h"

namespace headrace::bench {
namespace {

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 980px; margin: 24px auto; padding: 0 16px }
h1, h2, p, li, figcaption { overflow-wrap: anywhere }
h1 { font-size: 24px } h2 { font-size: 18px; margin: 0 0 8px } p { margin: 4px 0 }
section { border-top: 1px solid #8884; padding: 16px 0 }
.table { overflow-x: auto; margin: 12px 0 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 3px 10px; text-align: left; border-bottom: 1px solid #8883 }
.figure { text-align: right } .figure, td:first-child { white-space: nowrap }
figure { margin: 16px 0 } figcaption { font-size: 13px; opacity: .75; margin-bottom: 4px }
svg { width: 100%; font-size: 12px } circle { fill: currentColor; opacity: .6 }
polyline { fill: none; stroke-width: 2 } .grid { stroke: #8883 }
.mark { stroke: currentColor; stroke-dasharray: 4 3 }
.answer { background: #0072b214; border-left: 4px solid #0072b2; font-size: 16px; margin: 8px 0 12px; padding: 8px 12px }
ul { margin: 12px 0 0; padding-left: 20px }
</style>
)";

std::string html_row(const std::vector<std::string>& cells, const char* tag, size_t text_columns) {
  std::string html = "<tr>";
  for (size_t c = 0; c < cells.size(); ++c) {
    html += fmt::format("<{0}{1}>{2}</{0}>", tag, c < text_columns ? "" : R"( class="figure")",
                        html_escaped(cells[c]));
  }
  return html + "</tr>\n";
}

std::string html_table(const Table& table) {
  if (table.rows.empty()) return "";
  std::string html =
      R"(<div class="table"><table>)" + html_row(table.headings, "th", table.text_columns);
  for (const auto& row : table.rows) html += html_row(row, "td", table.text_columns);
  return html + "</table></div>\n";
}

/// Both are markup: `main_chart` goes above the tables, and `charts` below them.
std::string html_section(const Section& section, const std::string& main_chart = "",
                         const std::string& charts = "") {
  std::string html = "<section><h2>" + html_escaped(section.title) + "</h2>\n";
  if (!section.answer.empty())
    html += R"(<p class="answer">)" + html_escaped(section.answer) + "</p>\n";
  for (const std::string& line : section.introduction)
    html += "<p>" + html_escaped(line) + "</p>\n";
  html += main_chart;
  for (const Table& table : section.tables) html += html_table(table);
  html += charts;
  std::string findings;
  for (const std::string& line : section.findings)
    findings += "<li>" + html_escaped(line) + "</li>\n";
  if (!findings.empty()) html += "<ul>" + findings + "</ul>";
  return html + "</section>\n";
}

}  // namespace

std::string render_html(const Result& result) {
  std::string html = kHead + fmt::format("<title>{0}</title></head><body><h1>{0}</h1>\n",
                                         html_escaped("Headrace: " + result.name));
  html += html_section(summary_of(result));
  for (const CaseResult& each : result.cases) {
    const std::string charts = bytes_chart(each) + throughput_chart(each) + timeline_charts(each);
    html += html_section(full_card_of(each), time_chart(each), charts);
  }
  return html + html_section(environment_of(result)) + "</body></html>\n";
}

}  // namespace headrace::bench
