#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "serve/storage/buckets.h"

namespace headrace::serve {

/// An object that arrives in order, over any number of requests. Thread-safe.
class ResumableUpload {
 public:
  struct Progress {
    uint64_t size = 0;
    Attributes attributes;
    std::optional<ObjectStatus> object;  ///< Set once published.
  };

  ResumableUpload(Buckets& buckets, std::string bucket, std::string key, Precondition precondition,
                  Metadata metadata);

  const std::string& bucket() const { return bucket_; }
  /// Skips the bytes that it already has, and refuses a gap.
  void write(uint64_t offset, std::string_view bytes);
  /// Publishes the object if it has reached `total` bytes, unless `check` refuses its CRCs.
  Progress settle(std::optional<uint64_t> total,
                  const std::function<void(const Checksums&)>& check);

 private:
  Buckets& buckets_;
  const std::string bucket_;
  const std::string key_;

  std::mutex mutex_;
  Precondition precondition_;
  std::optional<StagedFile> file_;  ///< None once published or refused.
  Progress progress_;
};

}  // namespace headrace::serve
