#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "store/store.h"

namespace headrace::remote {

/// What recent replies have said of objects' checksums, which spares asking again. Thread-safe.
class KnownChecksums {
 public:
  void note(const ObjectInfo& object, const std::optional<Checksum>& checksum) {
    const std::lock_guard lock(mutex_);
    if (entries_.size() == kMaxEntries) entries_.clear();
    entries_[object.key] = {object.version, checksum};
  }

  /// Whether anything is known of that version. If so, sets `checksum`, perhaps to none.
  bool find(const ObjectInfo& object, std::optional<Checksum>& checksum) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(object.key);
    if (found == entries_.end() || found->second.version != object.version) return false;
    checksum = found->second.checksum;
    return true;
  }

 private:
  static constexpr size_t kMaxEntries = 16'384;

  struct Entry {
    std::string version;
    std::optional<Checksum> checksum;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace headrace::remote
