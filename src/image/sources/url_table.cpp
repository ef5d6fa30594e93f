#include "image/sources/url_table.h"

#include "base/error.h"
#include "image/sources/columns.h"

namespace headrace::image {

UrlTable::UrlTable(const std::vector<std::optional<size_t>>& field_columns)
    : row_name([](uint64_t row) { return fmt::format("row {}", row); }) {
  for (const std::optional<size_t>& column : field_columns) {
    fields.push_back(column ? std::optional(CellColumn()) : std::nullopt);
  }
}

void UrlTable::add_url(std::string_view url) {
  constexpr size_t kMaxUrlBytes = 16 * kKiB;
  if (url.empty()) fail(ErrorKind::kInvalidData, "the URL is empty; fill it in or remove the row");
  if (url.size() > kMaxUrlBytes || url.find('\0') != std::string_view::npos) {
    fail(ErrorKind::kInvalidData,
         "the URL is not text of at most {} bytes; is it the right column?", kMaxUrlBytes);
  }
  urls.push_back(url);
}

void UrlTable::add_url(const Cell& url) {
  if (const auto* text = std::get_if<std::string>(&url)) return add_url(std::string_view(*text));
  if (const auto* blob = std::get_if<Blob>(&url)) return add_url(std::string_view(blob->bytes));
  if (is_missing(url)) return add_url(std::string_view());
  fail(ErrorKind::kInvalidData, "{} is not a URL; name the right column with url_column",
       excerpt(to_json(url)));
}

std::shared_ptr<const Dataset> UrlTable::finish(std::string root, const SourceOptions& options) && {
  Labels finished = std::move(labels).finish(options, row_name);
  return std::move(*this).finish(std::move(root), std::move(finished), options);
}

std::shared_ptr<const Dataset> UrlTable::finish(std::string root, Labels finished,
                                                const SourceOptions& options) && {
  if (size() == 0) fail(ErrorKind::kInvalidData, "the table has no rows");
  return std::make_shared<ObjectDataset>(ObjectIndex{.root = std::move(root),
                                                     .names = std::move(urls),
                                                     .labels = std::move(finished),
                                                     .field_names = options.fields,
                                                     .fields = std::move(fields)},
                                         options.stores);
}

UrlTable read_url_table(const ArrowData& table, const SourceOptions& options) {
  const ColumnNames names = table.column_names();
  const size_t urls = url_column(names, options);
  const std::optional<size_t> labels = label_column(names, options);
  const std::vector<std::optional<size_t>> fields = field_columns(names, options);
  UrlTable result(fields);
  uint64_t row = 0;
  try {
    for (; row < table.rows(); ++row) {
      result.add_url(table.cell(urls, row));
      result.labels.add(labels ? table.cell(*labels, row) : Cell());
      for (size_t i = 0; i < fields.size(); ++i) {
        if (fields[i]) result.fields[i]->push_back(table.cell(*fields[i], row));
      }
    }
  } catch (const Error& error) {
    fail(error.kind(), "row {}: {}", row, error.what());
  }
  return result;
}

}  // namespace headrace::image
