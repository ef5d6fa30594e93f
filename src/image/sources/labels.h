#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "image/dataset.h"

namespace headrace::image {

/// Collects the samples' labels as text, and numbers them once all are known.
class LabelCollector {
 public:
  /// Empty text means no label.
  void add(std::string_view label);
  void append(const LabelCollector& other);

  /// Each label becomes its position among the sorted names.
  Labels by_name(const SourceOptions& options) &&;
  /// As `by_name`, but if every label is an integer they keep their values.
  Labels by_value(const SourceOptions& options) &&;

 private:
  int64_t intern(std::string_view label);
  Labels finish(const std::vector<int64_t>& value_of_id, std::vector<std::string> classes,
                const SourceOptions& options);

  std::map<std::string, int64_t, std::less<>> ids_;
  std::vector<int64_t> samples_;  ///< Ids in order of first appearance, or -1.
};

}  // namespace headrace::image
