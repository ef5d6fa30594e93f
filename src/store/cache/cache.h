#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "store/cache/cache_folder.h"
#include "store/store.h"

namespace headrace {

/// One job's use of a folder on local disk that keeps what was read from stores. A read is served
/// from it if the very same range was read before, by any job of this user, and the object still
/// has that version. Thread-safe.
class Cache {
 public:
  /// As for `cache::Folder`.
  Cache(const std::string& folder, std::optional<uint64_t> max_bytes)
      : folder_(folder, max_bytes) {}

  /// `store` with its reads cached; this Cache must outlive it.
  ///
  /// A read that names its version needs no request. Nor does one whose `listed_version`, the
  /// `hash_text` of a version that the caller has seen, is the entry's. For any other, one byte is
  /// read to learn the version, unless some process has done so since this Cache was made.
  std::shared_ptr<Store> wrap(std::shared_ptr<Store> store,
                              std::optional<uint64_t> listed_version = std::nullopt);

  uint64_t hits() const { return hits_; }
  uint64_t misses() const { return misses_; }

 private:
  class Read;
  class View;

  cache::Folder folder_;
  const cache::Time opened_ = cache::Time::clock::now();
  std::atomic<uint64_t> hits_ = 0;
  std::atomic<uint64_t> misses_ = 0;
};

}  // namespace headrace
