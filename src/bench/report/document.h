#pragma once

#include <string>
#include <vector>

// What a report says, apart from how it looks. Every string is plain text; a renderer escapes it.
namespace headrace::bench {

struct Table {
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;
  size_t text_columns = 1;  ///< The first ones align left, the rest right.

  /// Removes the columns in which no row has a value.
  void drop_empty_columns();
};

struct Section {
  std::string title;
  std::vector<std::string> introduction;
  std::vector<Table> tables;
  std::vector<std::string> findings;
  std::string answer;  ///< If not empty, it comes straight after the title.
};

std::string render_text(const Section& section, bool bold_title = false);
std::string render_markdown(const Section& section);

/// Writes the section to standard output; in bold where that is a terminal.
void print_section(const Section& section);

}  // namespace headrace::bench
