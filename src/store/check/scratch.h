#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/check/finding.h"
#include "store/store.h"

namespace headrace::check {

/// A new prefix in a store, and the keys that may have been written below it.
class Scratch {
 public:
  explicit Scratch(const Location& parent);

  Store& store() const { return *folder_.store; }
  const Location& folder() const { return folder_; }
  /// A key to write, which `clear` will remove.
  std::string add(std::string_view name);
  /// For when the store has refused all that was written.
  void forget() { keys_.clear(); }
  bool is_used() const { return !keys_.empty(); }

  /// Removes the keys, and looks whether anything is left.
  Finding clear(const IoContext& io);

 private:
  const Location folder_;
  std::vector<std::string> keys_;
};

/// Bytes that no store can compress, the same for each seed.
void fill_with_noise(MutableBytes bytes, uint64_t seed);
std::string noise(size_t size, uint64_t seed);

}  // namespace headrace::check
