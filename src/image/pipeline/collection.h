#pragma once

#include <memory>
#include <vector>

#include "image/dataset.h"

namespace headrace::image {

/// The datasets of one loader, their samples numbered through from the first to the last.
class Collection {
 public:
  struct Member {
    const Dataset& dataset;
    uint64_t index;  ///< In that dataset.
  };

  /// Throws kUsage unless their labels and fields mean the same.
  explicit Collection(std::vector<std::shared_ptr<const Dataset>> datasets);

  const std::vector<std::shared_ptr<const Dataset>>& datasets() const { return datasets_; }
  uint64_t size() const { return starts_.back(); }
  /// The index of that dataset's first sample.
  uint64_t start(size_t number) const { return starts_[number]; }
  Member find(uint64_t index) const;
  /// That of a dataset alone is its own.
  uint64_t fingerprint() const;

 private:
  std::vector<std::shared_ptr<const Dataset>> datasets_;
  std::vector<uint64_t> starts_{0};
};

}  // namespace headrace::image
