#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "base/utf8.h"
#include "image/sources/columns.h"
#include "image/sources/url_table.h"

namespace headrace::image {
namespace {

constexpr std::string_view kSeparators = ",;\t|";
/// In the place of a separator, for lines that are each one cell.
constexpr char kWholeLines = '\n';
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
    for (row.clear(); row.empty() && has_text();) {
      line_ = lines_passed_ + 1;
      const size_t before = rest_.size();
      do {
        if (row.size() == kMaxColumns) {
          fail(ErrorKind::kInvalidData, "the row is past the limit of {} columns",
               format_count(kMaxColumns));
        }
        row.push_back(cell());
      } while (separator_ != kWholeLines && skip(separator_));
      if (before - rest_.size() > kMaxRowBytes) {
        fail(ErrorKind::kInvalidData, "the row is past the limit of {} MiB; is this a table?",
             kMaxRowBytes / kMiB);
      }
      skip('\r');
      skip('\n');
      ++lines_passed_;
      while (!row.empty() && row.back().empty()) row.pop_back();
    }
    return !row.empty();
  }

  /// Where the last row started.
  size_t line() const { return line_; }
  char separator() const { return separator_; }
  void set_separator(char separator) { separator_ = separator; }
  /// Where the text goes on. The reader must not be copied from now on.
  void continue_with(std::function<std::string()> more) { more_ = std::move(more); }

 private:
  /// Keeps more than the longest row, with its line ending, in view.
  bool has_text() {
    while (more_ && rest_.size() <= kMaxRowBytes + 2) {
      const std::string piece = more_();
      if (piece.empty()) {
        more_ = nullptr;
      } else {
        buffer_ = std::string(rest_).append(piece);
        rest_ = buffer_;
      }
    }
    return !rest_.empty();
  }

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
  std::function<std::string()> more_;
  std::string buffer_;
  size_t lines_passed_ = 0;
  size_t line_ = 0;
};

struct TableStart {
  RowReader rows;  ///< At the first row of data.
  Row header;
};

bool names_image(std::string_view cell) { return has_image_extension(without_query(cell)); }

bool looks_like_image(std::string_view cell) {
  return cell.find("://") != std::string_view::npos || has_image_extension(cell);
}

/// Whether the first line of a file without a header is a URL and a label, not one URL that holds
/// the separator.
bool has_label(const Row& row, char separator, const TextFile& file, const SourceOptions& options) {
  const std::string& url = row[0];
  if (row.size() != 2) return false;
  if (options.kind == SourceKind::kTable || separator == '\t') return true;
  if (has_image_extension(url) && without_query(url) == url) return true;
  if (names_image(url + separator + row[1]) && !names_image(url)) return false;
  if (file.named_as_table) return true;
  if (options.label_column == "none") return false;
  fail(ErrorKind::kUsage,
       "its first line could be one URL, or a URL and a label; pass kind='urls' or kind='table'");
}

/// Where the table starts if `separator` is its separator.
std::optional<TableStart> find_start(const TextFile& file, char separator,
                                     const SourceOptions& options) {
  const RowReader top(file.head, separator);
  RowReader rows = top;
  Row row;
  for (int passed = 0; passed < kMaxTitleRows && rows.next(row); ++passed) {
    // A label such as "file" does not make its row a header.
    if (has_url_column(row, options) && !looks_like_image(row.front())) {
      return TableStart{rows, row};
    }
  }
  if (!options.url_column.empty() || !RowReader(top).next(row)) return std::nullopt;
  if (!looks_like_image(row.front())) return std::nullopt;
  if (row.size() > 1 && has_label(row, separator, file, options)) {
    return TableStart{top, {"url", "label"}};
  }
  return TableStart{top, {"url"}};
}

TableStart find_start(const TextFile& file, const SourceOptions& options) {
  std::optional<TableStart> best;
  std::optional<Error> failure;
  if (options.kind == SourceKind::kUrls) {
    const RowReader top(file.head, kWholeLines);
    return find_start(file, kWholeLines, options).value_or(TableStart{top, {"url"}});
  }
  for (const char separator : kSeparators) {
    try {
      std::optional<TableStart> start = find_start(file, separator, options);
      if (start && (!best || start->header.size() > best->header.size())) best = std::move(start);
    } catch (const Error& error) {
      if (!failure) failure = error;
    }
  }
  const bool one_column = !best || best->header.size() == 1;
  if (failure && (!best || (one_column && failure->kind() == ErrorKind::kUsage))) {
    throw Error(*failure);
  }
  if (best) {
    if (one_column) best->rows.set_separator(kWholeLines);
    return std::move(*best);
  }
  fail(ErrorKind::kInvalidData,
       "found no header with a column '{}' (the file starts with '{}'); name the column of URLs "
       "with url_column",
       options.url_column.empty() ? "url" : printable(options.url_column),
       excerpt(file.head.substr(0, file.head.find_first_of("\r\n"))));
}

/// Drops the empty cells that a spreadsheet leaves after a line, and refuses others.
void check_one_url(std::string& line) {
  line.erase(line.find_last_not_of(",;\t| ") + 1);
  const std::string_view path = without_query(line);
  for (size_t at = 0; (at = path.find_first_of(",;\t| ", at + 1)) != std::string_view::npos;) {
    const bool second_name = path[at] == ' ' && has_image_extension(path);
    if (path[at] == '\t' || (!second_name && has_image_extension(path.substr(0, at)))) {
      fail(ErrorKind::kInvalidData,
           "'{}' has more cells than a list of URLs; give the table a header such as 'url,label', "
           "or pass kind='urls' if the line is one URL",
           excerpt(line));
    }
  }
}

/// Where semicolons separate cells, a number has a decimal comma, and "1.234" may be a thousand.
class DecimalCommas {
 public:
  void convert(std::string& cell, size_t line) {
    const size_t mark = cell.find_first_of(".,");
    if (mark == std::string::npos) return;
    std::string number = cell;
    number[mark] = '.';
    if (is_missing(parse_cell_number(number))) return;
    if (cell[mark] == ',') {
      cell = std::move(number);
    } else if (cell.size() - mark != 4 || cell[0] == '0') {
      has_decimal_points_ = true;
    } else if (doubt_.empty()) {
      doubt_ = fmt::format("line {}: the label '{}'", line, cell);
    }
  }

  void check() const {
    if (doubt_.empty() || has_decimal_points_) return;
    fail(ErrorKind::kInvalidData,
         "{} could have a decimal point or a thousands separator; write it with neither, or with "
         "a decimal comma",
         doubt_);
  }

 private:
  std::string doubt_;
  bool has_decimal_points_ = false;
};

void check_utf8(std::string_view cell) {
  if (!is_utf8(cell)) fail(ErrorKind::kInvalidData, "not UTF-8; save the table as 'CSV UTF-8'");
}

}  // namespace

UrlTable read_url_table(const TextFile& file, const SourceOptions& options) {
  TextFile text = file;
  if (text.head.starts_with("\xef\xbb\xbf")) text.head.remove_prefix(3);
  if (text.head.substr(0, 4 * kKiB).find('\0') != std::string_view::npos) {
    fail(ErrorKind::kInvalidData,
         "not a table in UTF-8, but UTF-16 or a binary file; save it as 'CSV UTF-8' or, if it is a "
         "shard, pass kind='tar' or kind='parquet'");
  }
  auto [rows, header] = find_start(text, options);
  rows.continue_with(text.more);
  const size_t urls = url_column(header, options);
  const std::optional<size_t> labels = label_column(header, options);
  const std::vector<std::optional<size_t>> fields = field_columns(header, options);

  UrlTable table(fields);
  DecimalCommas decimals;
  /// From which row on lines are ahead of rows by how many.
  std::vector<std::pair<uint64_t, uint64_t>> leads;
  try {
    for (Row row; rows.next(row);) {
      if (rows.separator() == kWholeLines && options.kind != SourceKind::kUrls) {
        check_one_url(row[0]);
        if (row[0].empty()) continue;
      }
      if (row == header) continue;  // Where files were joined.
      if (row.size() > header.size()) {
        fail(ErrorKind::kInvalidData,
             "{} cells under a header of {}; put quotation marks around a cell that holds the "
             "separator",
             row.size(), header.size());
      }
      row.resize(header.size());
      if (row[urls].find_first_of("./") == std::string::npos && !row[urls].empty()) {
        fail(ErrorKind::kInvalidData, "'{}' is not a URL or a file name; remove the row",
             excerpt(row[urls]));
      }
      const uint64_t lead = rows.line() - table.size();
      if (leads.empty() || leads.back().second != lead) leads.emplace_back(table.size(), lead);
      check_utf8(row[urls]);
      table.add_url(std::string_view(row[urls]));
      for (size_t i = 0; i < fields.size(); ++i) {
        if (!fields[i]) continue;
        check_utf8(row[*fields[i]]);
        table.fields[i]->push_back(row[*fields[i]]);
      }
      if (!labels) continue;
      check_utf8(row[*labels]);
      if (rows.separator() == ';' && options.classes.empty()) {
        decimals.convert(row[*labels], rows.line());
      }
      table.labels.add_text(row[*labels]);
    }
  } catch (const Error& error) {
    fail(error.kind(), "line {}: {}", rows.line(), error.what());
  }
  decimals.check();
  if (!labels) table.labels.add_missing(table.size());
  for (std::optional<CellColumn>& column : table.fields) {
    if (column) column->infer_numbers();
  }
  table.row_name = [leads = std::move(leads)](uint64_t row) {
    const auto after = std::ranges::upper_bound(leads, std::pair(row, UINT64_MAX));
    return fmt::format("line {}", row + std::prev(after)->second);
  };
  return table;
}

}  // namespace headrace::image
