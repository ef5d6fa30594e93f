#pragma once

#include "image/sources/arrow.h"
#include "image/sources/labels.h"
#include "image/sources/names.h"

namespace headrace::image {

/// Builds a dataset from rows of a URL or path and a label.
class UrlTable {
 public:
  /// An unset label is none. Throws kInvalidData for an empty URL or label.
  void add(std::string_view url, std::optional<std::string_view> label);
  size_t size() const { return urls_.size(); }
  /// Relative paths start at the folder `root`.
  std::shared_ptr<const Dataset> finish(std::string root, const SourceOptions& options) &&;

 private:
  NameList urls_;
  LabelCollector labels_;
};

UrlTable read_url_table(const ArrowData& table, const SourceOptions& options);
/// CSV in UTF-8 as people save it: any usual separator and line ending, titles above the header,
/// empty rows, or no header at all.
UrlTable read_url_table(std::string_view csv, const SourceOptions& options);

}  // namespace headrace::image
