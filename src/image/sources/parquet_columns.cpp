#include "image/sources/parquet_columns.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "image/sources/cells.h"
#include "store/http/message.h"

namespace headrace::image {
namespace {

std::vector<std::string> distinct_names(std::vector<std::string> names) {
  std::erase(names, "");
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

}  // namespace

Partitions::Partitions(const Shard& file) : root(without_query(file.url)) {
  root.erase(root.rfind('/') + 1);
  while (root.size() > 1) {
    const size_t start = root.rfind('/', root.size() - 2) + 1;
    const std::string_view folder = std::string_view(root).substr(start, root.size() - 1 - start);
    const size_t equals = folder.find('=');
    if (equals == std::string_view::npos || equals == 0) break;
    const std::string value = http::percent_decode(folder.substr(equals + 1));
    values.emplace(http::percent_decode(folder.substr(0, equals)),
                   value == "__HIVE_DEFAULT_PARTITION__" ? Cell() : Cell(value));
    root.erase(start);
  }
}

ParquetColumns ParquetColumns::choose(const Shard& file, const ParquetFooter& footer,
                                      const SourceOptions& options) {
  const ColumnNames& own = footer.columns;
  ColumnNames names = own;
  ColumnNames possible_labels = own;
  for (const auto& [name, value] : Partitions(file).values) {
    if (std::ranges::count(own, name) > 0) continue;
    names.push_back(name);
    if (lowercase(name) != "split" || name == options.label_column) possible_labels.push_back(name);
  }
  return with_context(file.location.url(), [&] {
    const bool by_url = !options.url_column.empty() ||
                        (!has_image_column(own, options) && has_url_column(own, options));
    ParquetColumns columns{own[by_url ? url_column(own, options) : image_column(own, options)]};
    if (const auto label = label_column(possible_labels, options)) {
      columns.label = possible_labels[*label];
    }
    for (const std::optional<size_t>& field : field_columns(names, options)) {
      columns.fields.push_back(field ? names[*field] : "");
    }
    return columns;
  });
}

RowGroup::RowGroup(ParquetReader& reader, const Shard& file, uint64_t group,
                   std::vector<std::string> columns, uint64_t rows, const BufferPool& pool,
                   const IoContext& io)
    : partitions_(file),
      table_(reader.read(file, group, distinct_names(std::move(columns)), pool, io)),
      names_(table_.column_names()) {
  if (names_.empty() || table_.rows() >= rows) return;
  fail(ErrorKind::kInvalidData, "{}: row group {} has {} rows, not {}", file.location.url(), group,
       table_.rows(), rows);
}

Cell RowGroup::cell(const std::string& column, uint64_t row) const {
  const auto own = std::ranges::find(names_, column);
  if (own != names_.end()) return table_.cell(own - names_.begin(), row);
  const auto partition = partitions_.values.find(column);
  if (partition == partitions_.values.end()) {
    fail(ErrorKind::kInvalidData, "has no column '{}'; list the dataset again", printable(column));
  }
  return partition->second;
}

std::string_view RowGroup::image(const std::string& column, uint64_t row) const {
  const auto own = std::ranges::find(names_, column);
  return own == names_.end() ? "" : table_.image(own - names_.begin(), row);
}

Cell RowGroup::field(const std::string& column, uint64_t row) const {
  Cell value = cell(column, row);
  if (std::ranges::count(names_, column) > 0 || is_missing(value)) return value;
  const Cell number = parse_cell_number(std::get<std::string>(value));
  return std::holds_alternative<int64_t>(number) ? number : value;
}

}  // namespace headrace::image
