#include "serve/storage/resumable_upload.h"

#include <algorithm>
#include <utility>

#include "serve/storage/registry.h"

namespace headrace::serve {

ResumableUpload::ResumableUpload(Buckets& buckets, std::string bucket, std::string key,
                                 Precondition precondition, Metadata metadata)
    : buckets_(buckets),
      bucket_(std::move(bucket)),
      key_(std::move(key)),
      precondition_(std::move(precondition)),
      file_(buckets.stage(bucket_, key_)),
      progress_{.attributes = {Checksums(), std::move(metadata)}} {}

void ResumableUpload::write(uint64_t offset, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (!file_) return;
  if (offset > progress_.size) {
    throw Refusal(400, "InvalidArgument", "the chunk starts at byte {}, but only {} have arrived",
                  offset, progress_.size);
  }
  bytes.remove_prefix(std::min<uint64_t>(progress_.size - offset, bytes.size()));
  file_->write(progress_.size, bytes);
  progress_.attributes.checksums->add(bytes_of(bytes));
  progress_.size += bytes.size();
}

ResumableUpload::Progress ResumableUpload::settle(
    std::optional<uint64_t> total, const std::function<void(const Checksums&)>& check) {
  const std::lock_guard lock(mutex_);
  if (progress_.object) return progress_;
  if (!file_) throw no_such_upload();
  if (total && *total < progress_.size) {
    throw Refusal(400, "InvalidArgument", "{} bytes have arrived, not {}", progress_.size, *total);
  }
  if (total == progress_.size) {
    StagedFile file = std::move(*file_);
    file_.reset();
    check(*progress_.attributes.checksums);
    progress_.object = buckets_.publish(bucket_, key_, file, std::exchange(precondition_, {}),
                                        progress_.attributes);
  }
  return progress_;
}

}  // namespace headrace::serve
