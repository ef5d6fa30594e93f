#include "image/sources/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "image/sources/names.h"

namespace headrace::image {
namespace {

constexpr uint64_t kHopBytes = 8 * kKiB;
constexpr uint64_t kStreamBytes = 16 * kMiB;

/// Buckets take many small requests. The Hub and other web servers ration them.
bool is_in_bucket(const Shard& shard) {
  const std::string url = shard.location.url();
  return url.starts_with("s3://") || url.starts_with("gs://");
}

}  // namespace

TarReader::TarReader(const Shard& shard, size_t requests, const IoContext& io)
    : shard_(shard), io_(io), archive_(archive_read_new(), archive_read_free) {
  bool hop = !shard.location.store->capabilities().remote;
  if (is_in_bucket(shard)) {
    if (std::optional<ShardPieces> pieces = fetch_tar_headers(shard, requests, io)) {
      pieces_ = std::move(*pieces);
      hop = true;
    }
  }
  chunk_ = Buffer(hop ? kHopBytes : kStreamBytes);

  const auto read = [](archive* /*archive*/, void* user, const void** data) -> la_ssize_t {
    auto& self = *static_cast<TarReader*>(user);
    try {
      const std::string_view bytes = self.read_on();
      self.position_ += bytes.size();
      *data = bytes.data();
      return std::ssize(bytes);
    } catch (...) {
      self.error_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  const auto skip = [](archive* /*archive*/, void* user, la_int64_t wanted) {
    auto& self = *static_cast<TarReader*>(user);
    const uint64_t length = std::min<uint64_t>(wanted, self.shard_.size - self.position_);
    self.position_ += length;
    return static_cast<la_int64_t>(length);
  };
  archive_read_support_format_tar(archive_.get());
  check(archive_read_open2(archive_.get(), this, nullptr, read, skip, nullptr));
}

std::string_view TarReader::read_on() {
  if (const auto after = pieces_.upper_bound(position_); after != pieces_.begin()) {
    const auto& [start, bytes] = *std::prev(after);
    if (position_ < start + bytes.size()) return std::string_view(bytes).substr(position_ - start);
  }
  const MutableBytes bytes = chunk_.bytes().first(std::min(chunk_.size(), shard_.size - position_));
  shard_.read(position_, bytes, io_);
  return text_of(bytes);
}

std::optional<TarMember> TarReader::next() {
  archive_entry* entry = nullptr;
  while (check(archive_read_next_header(archive_.get(), &entry)) != ARCHIVE_EOF) {
    const char* path = archive_entry_pathname(entry);
    if (path == nullptr || is_hidden(path) || archive_entry_filetype(entry) == AE_IFDIR) continue;
    return TarMember{path,
                     {static_cast<uint64_t>(archive_filter_bytes(archive_.get(), 0)),
                      static_cast<uint64_t>(archive_entry_size(entry))},
                     archive_entry_filetype(entry) == AE_IFREG &&
                         archive_entry_hardlink(entry) == nullptr &&
                         archive_entry_sparse_count(entry) == 0};
  }
  return std::nullopt;
}

std::string TarReader::content(const TarMember& member) {
  std::string bytes(member.extent.length, '\0');
  bytes.resize(check(archive_read_data(archive_.get(), bytes.data(), bytes.size())));
  return bytes;
}

int64_t TarReader::check(int64_t status) {
  if (error_) std::rethrow_exception(error_);
  if (status >= 0 || status == ARCHIVE_WARN) return status;
  const char* cause = archive_error_string(archive_.get());
  fail(ErrorKind::kInvalidData, "{}: not a whole, uncompressed tar file ({})",
       shard_.location.url(), printable(cause != nullptr ? cause : "it is cut off"));
}

}  // namespace headrace::image
