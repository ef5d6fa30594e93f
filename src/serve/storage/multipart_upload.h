#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "serve/storage/buckets.h"

namespace headrace::serve {

struct PartStatus {
  int number = 0;
  std::string etag;
  uint64_t size = 0;
};

/// An object that arrives in parts. Each part is written where it will probably end up, so that
/// completing seldom copies anything; one whose place is taken goes to a second file. Thread-safe.
class MultipartUpload {
  struct Extent {
    bool in_place = true;  ///< In the object's file, not the spare one.
    uint64_t offset = 0;
    uint64_t size = 0;
  };

 public:
  static constexpr int kMaxParts = 10'000;

  /// One attempt to send one part. Destroying it uncommitted leaves the upload as it was.
  class PartWriter {
   public:
    PartWriter(std::shared_ptr<MultipartUpload> upload, int number, uint64_t size);
    PartWriter(const PartWriter&) = delete;
    ~PartWriter();

    void write(std::string_view bytes);
    /// Returns the part's ETag.
    std::string commit(const Checksums& checksums = {});

   private:
    std::shared_ptr<MultipartUpload> upload_;  ///< Null once committed.
    int number_;
    Extent extent_;
    uint64_t written_ = 0;
  };

  MultipartUpload(Buckets& buckets, std::string bucket, std::string key, Metadata metadata = {});

  const std::string& bucket() const { return bucket_; }
  const std::string& key() const { return key_; }
  timespec started() const { return {started_, 0}; }
  std::vector<PartStatus> parts() const;

  /// Publishes the `chosen` parts, whose sizes are ignored. After a refusal of that list, or by
  /// `precondition` or `check`, which sees the CRCs of the whole, the upload is still open.
  ObjectStatus complete(const std::vector<PartStatus>& chosen, const Precondition& precondition,
                        const std::function<void(const Checksums&)>& check = {});
  void abort();

 private:
  struct Part {
    Extent extent;
    std::string etag;
    Checksums checksums;
  };

  void require_open() const;
  uint64_t likely_offset(int number) const;
  Extent reserve(int number, uint64_t size);
  Extent reserve_spare(uint64_t size);
  void release(const Extent& extent);
  std::vector<Extent> check_choice(const std::vector<PartStatus>& chosen) const;
  void assemble(const StagedFile& file, std::vector<Extent> extents);

  Buckets& buckets_;
  const std::string bucket_;
  const std::string key_;
  const Metadata metadata_;
  const time_t started_ = time(nullptr);

  mutable std::shared_mutex mutex_;  ///< Shared while bytes are written.
  std::optional<StagedFile> file_;   ///< None once completed or aborted.
  std::optional<StagedFile> spare_;
  uint64_t spare_size_ = 0;
  std::map<uint64_t, uint64_t> reserved_;  ///< The ranges of `file_` in use: begin to end.
  std::map<int, uint64_t> announced_;      ///< The size of every part whose request has begun.
  std::map<int, Part> parts_;
};

}  // namespace headrace::serve
