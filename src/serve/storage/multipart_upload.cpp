#include "serve/storage/multipart_upload.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/bytes.h"
#include "serve/storage/registry.h"

namespace headrace::serve {
namespace {

constexpr uint64_t kMinPartBytes = 5 * kMiB;
constexpr uint64_t kMaxPartBytes = 5 * kGiB;

std::string_view unquoted(std::string_view etag) {
  return etag.size() >= 2 && etag.starts_with('"') ? etag.substr(1, etag.size() - 2) : etag;
}

}  // namespace

MultipartUpload::PartWriter::PartWriter(std::shared_ptr<MultipartUpload> upload, int number,
                                        uint64_t size)
    : upload_(std::move(upload)), number_(number) {
  if (size > kMaxPartBytes) throw Refusal(400, "EntityTooLarge", "a part holds at most 5 GiB");
  const std::lock_guard lock(upload_->mutex_);
  upload_->require_open();
  extent_ = upload_->reserve(number, size);
}

MultipartUpload::PartWriter::~PartWriter() {
  if (!upload_) return;
  const std::lock_guard lock(upload_->mutex_);
  upload_->release(extent_);
}

void MultipartUpload::PartWriter::write(std::string_view bytes) {
  if (bytes.size() > extent_.size - written_) {
    throw Refusal(400, "IncompleteBody", "the part is longer than its stated length");
  }
  const std::shared_lock lock(upload_->mutex_);
  upload_->require_open();
  (extent_.in_place ? upload_->file_ : upload_->spare_)->write(extent_.offset + written_, bytes);
  written_ += bytes.size();
}

std::string MultipartUpload::PartWriter::commit(const Checksums& checksums) {
  if (written_ != extent_.size) {
    throw Refusal(400, "IncompleteBody", "the part is shorter than its stated length");
  }
  // As on S3, a second copy of a part has the ETag of the first.
  std::string etag =
      fmt::format("\"{:08x}{:016x}{:08x}\"", checksums.crc32c.value, written_, number_);
  {
    const std::lock_guard lock(upload_->mutex_);
    upload_->require_open();
    Part& part = upload_->parts_[number_];
    upload_->release(part.extent);
    part = {extent_, etag, checksums};
  }
  upload_.reset();
  return etag;
}

MultipartUpload::MultipartUpload(Buckets& buckets, std::string bucket, std::string key,
                                 Metadata metadata)
    : buckets_(buckets),
      bucket_(std::move(bucket)),
      key_(std::move(key)),
      metadata_(std::move(metadata)),
      file_(buckets.stage(bucket_, key_)) {}

void MultipartUpload::require_open() const {
  if (!file_) throw no_such_upload();
}

/// Takes each earlier part that has not begun to be as large as the largest so far.
uint64_t MultipartUpload::likely_offset(int number) const {
  uint64_t offset = 0;
  uint64_t largest = kMinPartBytes;
  int unseen = number - 1;
  for (const auto& [other, size] : announced_) {
    largest = std::max(largest, size);
    if (other >= number) continue;
    offset += size;
    --unseen;
  }
  return offset + unseen * largest;
}

MultipartUpload::Extent MultipartUpload::reserve(int number, uint64_t size) {
  announced_[number] = size;
  if (size == 0) return {};
  const uint64_t offset = likely_offset(number);
  const auto after = reserved_.lower_bound(offset + size);
  if (after != reserved_.begin() && std::prev(after)->second > offset) return reserve_spare(size);
  reserved_[offset] = offset + size;
  return {true, offset, size};
}

MultipartUpload::Extent MultipartUpload::reserve_spare(uint64_t size) {
  if (!spare_) spare_.emplace(buckets_.stage(bucket_, key_));
  return {false, std::exchange(spare_size_, spare_size_ + size), size};
}

void MultipartUpload::release(const Extent& extent) {
  if (extent.in_place && extent.size > 0) reserved_.erase(extent.offset);
}

std::vector<PartStatus> MultipartUpload::parts() const {
  const std::shared_lock lock(mutex_);
  std::vector<PartStatus> all;
  all.reserve(parts_.size());
  for (const auto& [number, part] : parts_) all.push_back({number, part.etag, part.extent.size});
  return all;
}

std::vector<MultipartUpload::Extent> MultipartUpload::check_choice(
    const std::vector<PartStatus>& chosen) const {
  if (chosen.empty()) throw Refusal(400, "MalformedXML", "the request lists no part");
  std::vector<Extent> extents;
  int previous = 0;
  for (const PartStatus& choice : chosen) {
    const auto found = parts_.find(choice.number);
    if (found == parts_.end() || unquoted(found->second.etag) != unquoted(choice.etag)) {
      throw Refusal(400, "InvalidPart", "no part {} has that ETag", choice.number);
    }
    if (choice.number <= previous) throw Refusal(400, "InvalidPartOrder", "parts must ascend");
    if (!extents.empty() && extents.back().size < kMinPartBytes) {
      throw Refusal(400, "EntityTooSmall", "part {} is under 5 MiB and not the last", previous);
    }
    extents.push_back(found->second.extent);
    previous = choice.number;
  }
  return extents;
}

void MultipartUpload::assemble(const StagedFile& file, std::vector<Extent> extents) {
  // Misplaced parts move out first, since they may lie where others belong.
  uint64_t offset = 0;
  for (Extent& extent : extents) {
    if (extent.in_place && extent.offset != offset) {
      const Extent moved = reserve_spare(extent.size);
      spare_->copy(moved.offset, file.descriptor(), extent.offset, extent.size);
      extent = moved;
    }
    offset += extent.size;
  }
  offset = 0;
  for (const Extent& extent : extents) {
    if (!extent.in_place) file.copy(offset, spare_->descriptor(), extent.offset, extent.size);
    offset += extent.size;
  }
  file.truncate(offset);
  spare_.reset();
}

ObjectStatus MultipartUpload::complete(const std::vector<PartStatus>& chosen,
                                       const Precondition& precondition,
                                       const std::function<void(const Checksums&)>& check) {
  const std::lock_guard lock(mutex_);
  require_open();
  std::vector<Extent> extents = check_choice(chosen);
  Checksums whole = parts_.at(chosen.front().number).checksums;
  for (size_t i = 1; i < chosen.size(); ++i) {
    whole.append(parts_.at(chosen[i].number).checksums, extents[i].size);
  }
  if (check) check(whole);
  precondition(status_of(buckets_.find(bucket_, key_)));
  // From here on the parts are being moved, so a failure ends the upload.
  StagedFile file = std::move(*file_);
  file_.reset();
  assemble(file, std::move(extents));
  return buckets_.publish(bucket_, key_, file, precondition, {whole, metadata_});
}

void MultipartUpload::abort() {
  const std::lock_guard lock(mutex_);
  file_.reset();
  spare_.reset();
}

}  // namespace headrace::serve
