#include "bench/report/document.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "bench/results/figures.h"

namespace headrace::bench {
namespace {

std::vector<std::vector<std::string>> all_rows(const Table& table,
                                               std::string (*escape)(std::string_view)) {
  std::vector<std::vector<std::string>> rows{table.headings};
  rows.insert(rows.end(), table.rows.begin(), table.rows.end());
  for (auto& row : rows) {
    for (std::string& cell : row) cell = escape(cell);
  }
  return rows;
}

std::string text_table(const Table& table) {
  const auto rows = all_rows(table, printable);
  std::vector<size_t> widths(table.headings.size());
  for (const auto& row : rows) {
    for (size_t c = 0; c < row.size(); ++c) widths[c] = std::max(widths[c], row[c].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t c = 0; c < row.size(); ++c) {
      text += c < table.text_columns ? fmt::format("  {:<{}}", row[c], widths[c])
                                     : fmt::format("  {:>{}}", row[c], widths[c]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string markdown_escaped(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    if (std::string_view("\\`*_[]<>|#&~$!").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string markdown_table(const Table& table) {
  auto rows = all_rows(table, markdown_escaped);
  std::vector<std::string> rule(table.headings.size(), "--:");
  std::fill_n(rule.begin(), std::min(table.text_columns, rule.size()), "---");
  rows.insert(rows.begin() + 1, rule);
  std::string text;
  for (const auto& row : rows) text += "| " + join(row, " | ") + " |\n";
  return text;
}

}  // namespace

void Table::drop_empty_columns() {
  for (size_t c = headings.size(); c-- > text_columns;) {
    if (std::ranges::any_of(rows, [&](const auto& row) { return row[c] != kUnknown; })) continue;
    headings.erase(headings.begin() + c);
    for (auto& row : rows) row.erase(row.begin() + c);
  }
}

std::string render_text(const Section& section, bool bold_title) {
  std::string text = printable(section.title);
  text = (bold_title ? "\x1b[1m" + text + "\x1b[0m" : text) + '\n';
  if (!section.answer.empty()) text += printable(section.answer) + "\n\n";
  for (const std::string& line : section.introduction) text += printable(line) + '\n';
  for (const Table& table : section.tables) {
    if (!table.rows.empty()) text += '\n' + text_table(table);
  }
  if (!section.findings.empty()) text += '\n';
  for (const std::string& line : section.findings) text += "  " + printable(line) + '\n';
  return text + '\n';
}

std::string render_markdown(const Section& section) {
  std::string text = "## " + markdown_escaped(section.title) + "\n\n";
  if (!section.answer.empty()) text += "**" + markdown_escaped(section.answer) + "**\n\n";
  for (const std::string& line : section.introduction) text += markdown_escaped(line) + "\n\n";
  for (const Table& table : section.tables) {
    if (!table.rows.empty()) text += markdown_table(table) + '\n';
  }
  for (const std::string& line : section.findings) text += "- " + markdown_escaped(line) + '\n';
  return section.findings.empty() ? text : text + '\n';
}

void print_section(const Section& section) {
  const bool bold = isatty(STDOUT_FILENO) != 0 && !environment_variable("NO_COLOR");
  fmt::print("{}", render_text(section, bold));
  std::fflush(stdout);
}

}  // namespace headrace::bench
