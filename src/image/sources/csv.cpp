#include <iconv.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "image/sources/columns.h"
#include "image/sources/url_table.h"

namespace headrace::image {
namespace {

constexpr std::string_view kSeparators = ",;\t|";
constexpr int kMaxTitleRows = 50;
constexpr size_t kMaxColumns = 16384;

using Row = std::vector<std::string>;

/// Also drops no-break spaces, which come with text pasted from a web page.
std::string_view trim_cell(std::string_view cell) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  for (cell = trim(cell); cell.starts_with(kNoBreakSpace);) cell = trim(cell.substr(2));
  while (cell.ends_with(kNoBreakSpace)) cell = trim(cell.substr(0, cell.size() - 2));
  return cell;
}

class RowReader {
 public:
  RowReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// The next row that has content, without empty cells at its end. False at the end of the text.
  bool next(Row& row) {
    for (row.clear(); row.empty() && !rest_.empty();) {
      line_ = lines_passed_ + 1;
      do {
        if (row.size() == kMaxColumns)
          fail(ErrorKind::kInvalidData, "over {} columns", kMaxColumns);
        row.push_back(cell());
      } while (skip(separator_));
      skip('\r');
      skip('\n');
      ++lines_passed_;
      while (!row.empty() && row.back().empty()) row.pop_back();
    }
    return !row.empty();
  }

  /// Where the last row started.
  size_t line() const { return line_; }

 private:
  bool skip(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string cell() {
    std::string text;
    while (skip(' ')) {
    }
    for (bool quoted = skip('"'); quoted;) {
      text += take(rest_.find('"'));
      if (!skip('"')) fail(ErrorKind::kInvalidData, "a quotation mark is never closed");
      quoted = skip('"');
      if (quoted) text += '"';
    }
    lines_passed_ += std::ranges::count(text, '\n');
    const auto ends = [this](char c) { return c == separator_ || c == '\n' || c == '\r'; };
    text += take(std::ranges::find_if(rest_, ends) - rest_.begin());
    return std::string(trim_cell(text));
  }

  std::string_view rest_;
  char separator_;
  size_t lines_passed_ = 0;
  size_t line_ = 0;
};

struct TableStart {
  RowReader rows;  ///< At the first row of data.
  Row header;
};

bool looks_like_image(std::string_view cell) {
  return cell.find("://") != std::string_view::npos || has_image_extension(cell);
}

/// Where the table starts if `separator` is its separator.
std::optional<TableStart> find_start(std::string_view text, char separator,
                                     const SourceOptions& options) try {
  const RowReader top(text, separator);
  RowReader rows = top;
  Row row;
  for (int passed = 0; passed < kMaxTitleRows && rows.next(row); ++passed) {
    if (has_url_column(row, options)) return TableStart{rows, row};
  }
  if (!options.url_column.empty() || !RowReader(top).next(row)) return std::nullopt;
  if (row.size() > 2 || !looks_like_image(row.front())) return std::nullopt;
  return TableStart{top, row.size() == 2 ? Row{"url", "label"} : Row{"url"}};
} catch (const Error&) {
  return std::nullopt;
}

TableStart find_start(std::string_view text, const SourceOptions& options) {
  std::optional<TableStart> best;
  for (const char separator : kSeparators) {
    std::optional<TableStart> start = find_start(text, separator, options);
    if (start && (!best || start->header.size() > best->header.size())) best = std::move(start);
  }
  if (best) return std::move(*best);
  fail(ErrorKind::kInvalidData,
       "found no header with a column '{}' (the file starts with '{}'); name the column of URLs "
       "with url_column",
       options.url_column.empty() ? "url" : printable(options.url_column),
       printable(text.substr(0, std::min<size_t>(text.find_first_of("\r\n"), 80))));
}

void check_utf8(std::string_view cell) {
  if (std::ranges::all_of(cell, [](char c) { return (c & 0x80) == 0; })) return;
  thread_local const std::unique_ptr<void, decltype(&iconv_close)> converter(
      iconv_open("UTF-8", "UTF-8"), iconv_close);
  std::string copy(cell);
  char* in = const_cast<char*>(cell.data());
  char* out = copy.data();
  size_t in_left = cell.size();
  size_t out_left = copy.size();
  iconv(converter.get(), &in, &in_left, &out, &out_left);
  if (in_left != 0) fail(ErrorKind::kInvalidData, "not UTF-8; save the table as 'CSV UTF-8'");
}

}  // namespace

UrlTable read_url_table(std::string_view csv, const SourceOptions& options) {
  if (csv.starts_with("\xef\xbb\xbf")) csv.remove_prefix(3);
  if (csv.substr(0, 4 * kKiB).find('\0') != std::string_view::npos) {
    fail(ErrorKind::kInvalidData,
         "not a table in UTF-8, but UTF-16 or a binary file; save it as 'CSV UTF-8'");
  }
  TableStart start = find_start(csv, options);
  const size_t urls = url_column(start.header, options);
  const std::optional<size_t> labels = label_column(start.header, options);

  UrlTable table;
  try {
    for (Row row; start.rows.next(row);) {
      if (row == start.header) continue;  // Where files were joined.
      if (row.size() > start.header.size()) {
        fail(ErrorKind::kInvalidData,
             "{} cells under a header of {}; put quotation marks around a cell that holds the "
             "separator",
             row.size(), start.header.size());
      }
      row.resize(start.header.size());
      if (row[urls].find_first_of("./") == std::string::npos && !row[urls].empty()) {
        fail(ErrorKind::kInvalidData, "'{}' is not a URL or a file name; remove the row",
             printable(row[urls].substr(0, 80)));
      }
      check_utf8(row[urls]);
      if (labels) check_utf8(row[*labels]);
      table.add(row[urls], labels ? std::optional<std::string_view>(row[*labels]) : std::nullopt);
    }
  } catch (const Error& error) {
    fail(error.kind(), "line {}: {}", start.rows.line(), error.what());
  }
  return table;
}

}  // namespace headrace::image
