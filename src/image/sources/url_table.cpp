#include "image/sources/url_table.h"

#include "base/error.h"
#include "image/sources/columns.h"
#include "image/sources/objects.h"

namespace headrace::image {

void UrlTable::add(std::string_view url, std::optional<std::string_view> label) {
  constexpr size_t kMaxUrlBytes = 16 * kKiB;
  if (url.empty()) fail(ErrorKind::kInvalidData, "the URL is empty; fill it in or remove the row");
  if (url.size() > kMaxUrlBytes || url.find('\0') != std::string_view::npos) {
    fail(ErrorKind::kInvalidData,
         "the URL is not text of at most {} bytes; is it the right column?", kMaxUrlBytes);
  }
  if (label && label->empty()) {
    fail(ErrorKind::kInvalidData, "the label is empty; fill it in or remove the row");
  }
  urls_.push_back(url);
  labels_.add(label.value_or(""));
}

std::shared_ptr<const Dataset> UrlTable::finish(std::string root, const SourceOptions& options) && {
  if (size() == 0) fail(ErrorKind::kInvalidData, "the table has no rows");
  return std::make_shared<ObjectDataset>(std::move(root), std::move(urls_), std::vector<uint64_t>(),
                                         std::move(labels_).by_value(options),
                                         options.storage_options);
}

UrlTable read_url_table(const ArrowData& table, const SourceOptions& options) {
  const ColumnNames names = table.column_names();
  const size_t urls = url_column(names, options);
  const std::optional<size_t> labels = label_column(names, options);
  NameList label_texts;
  if (labels)
    table.for_each_text(*labels, [&](auto cell) { label_texts.push_back(cell.value_or("")); });

  UrlTable result;
  table.for_each_text(urls, [&](std::optional<std::string_view> url) {
    const size_t row = result.size();
    with_context(fmt::format("row {}", row), [&] {
      result.add(url.value_or(""), labels ? std::optional(label_texts[row]) : std::nullopt);
    });
  });
  return result;
}

}  // namespace headrace::image
