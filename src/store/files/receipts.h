#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/file.h"
#include "store/store.h"

namespace headrace {

/// What earlier copies put at one destination. Only this proves a file current: the checkpoints of
/// a run all have the same names and sizes, and stores share no kind of version or checksum.
///
/// They are kept in the cache folder, as lines of two hashes: of the copy and of its source.
/// Holding them makes other copies to that destination wait. Thread-safe.
class Receipts {
 public:
  /// Remembers nothing.
  Receipts() = default;
  /// Where the cache folder cannot be written, it also remembers nothing.
  Receipts(const Location& destination, const IoContext& io);

  bool empty() const { return sources_.empty(); }
  /// The `fingerprint` of what `copy` was made from, unless it is no copy of ours or has changed.
  std::optional<std::string> source_of(const std::string& copy) const;
  void add(const std::string& copy, const std::string& source);

 private:
  std::string path_;
  FileDescriptor file_;
  std::unordered_map<std::string, std::string> sources_;
  std::mutex mutex_;
};

/// Stands for one version of one object. Empty if the store cannot tell versions.
std::string fingerprint(const Store& store, const ObjectInfo& object);

/// 32 hexadecimal digits.
std::string short_hash(std::string_view text);

}  // namespace headrace
