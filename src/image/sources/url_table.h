#pragma once

#include "image/sources/arrow.h"
#include "image/sources/labels.h"
#include "image/sources/objects.h"

namespace headrace::image {

/// Builds a dataset from rows of a URL or path, a label and fields. Each row adds one of each.
struct UrlTable {
  /// `field_columns` is unset for a field that is the sample's key.
  explicit UrlTable(const std::vector<std::optional<size_t>>& field_columns);

  /// Throws kInvalidData if it is empty or too long.
  void add_url(std::string_view url);
  void add_url(const Cell& url);
  size_t size() const { return urls.size(); }
  /// Relative paths start at the folder `root`.
  std::shared_ptr<const Dataset> finish(std::string root, const SourceOptions& options) &&;
  /// With labels that are finished already.
  std::shared_ptr<const Dataset> finish(std::string root, Labels finished,
                                        const SourceOptions& options) &&;

  NameList urls;
  LabelCollector labels;
  std::vector<std::optional<CellColumn>> fields;
  RowName row_name;
};

UrlTable read_url_table(const ArrowData& table, const SourceOptions& options);

/// The most that a row of a CSV table may hold.
inline constexpr size_t kMaxRowBytes = 16 * kMiB;

/// A text file that is read piece by piece.
struct TextFile {
  std::string_view head;  ///< All of it, or more than kMaxRowBytes.
  /// The next piece after the head, or nothing at the end. May be null.
  std::function<std::string()> more;
  bool named_as_table = false;  ///< Whether it ends in ".csv" or ".tsv".
};

/// CSV in UTF-8 as people save it: any usual separator and line ending, titles above the header,
/// empty rows, or no header at all. Or one URL on each line.
UrlTable read_url_table(const TextFile& file, const SourceOptions& options);

}  // namespace headrace::image
