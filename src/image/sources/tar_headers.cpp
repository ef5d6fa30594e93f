#include "image/sources/tar_headers.h"

#include <algorithm>
#include <charconv>

#include "base/parallel.h"

namespace headrace::image {
namespace {

constexpr uint64_t kRecordBytes = 512;
/// A request must save at least this much on average.
constexpr uint64_t kLeastHopBytes = 32 * kKiB;
constexpr uint64_t kTrialRequests = 8;
constexpr uint64_t kLeastHopsOfWalker = 48;
constexpr uint64_t kMaxHeaderSearchBytes = 8 * kMiB;
constexpr uint64_t kMaxHeldHeaderBytes = 128 * kMiB;

std::optional<uint64_t> octal_field(std::string_view field) {
  field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
  uint64_t value = 0;
  const auto result = std::from_chars(field.data(), field.data() + field.size(), value, 8);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

/// The size of the member, if `record` is a header: its size is at byte 124, and at byte 148 is the
/// sum of its bytes, in which those eight count as spaces.
std::optional<uint64_t> member_size(std::string_view record) {
  uint64_t sum = 0;
  for (size_t i = 0; i < record.size(); ++i) {
    sum += i >= 148 && i < 156 ? ' ' : static_cast<unsigned char>(record[i]);
  }
  if (record.size() < kRecordBytes || octal_field(record.substr(148, 8)) != sum)
    return std::nullopt;
  return octal_field(record.substr(124, 12));
}

/// Hops from header to header through a part of a shard.
class HeaderWalker {
 public:
  HeaderWalker(const Shard& shard, const IoContext& io) : shard_(&shard), io_(&io) {}

  uint64_t position() const { return position_; }
  uint64_t requests() const { return pieces_.size(); }
  /// A walker that has learnt what this one has.
  HeaderWalker sibling() const {
    HeaderWalker walker(*shard_, *io_);
    walker.piece_bytes_ = piece_bytes_;
    return walker;
  }
  ShardPieces& pieces() { return pieces_; }

  /// Goes to the first record from `offset` on that looks like a header, or else to the end.
  void find_header(uint64_t offset, uint64_t step) {
    for (const uint64_t end = std::min(offset + kMaxHeaderSearchBytes, shard_->size); offset < end;
         offset += step) {
      const std::string bytes = fetch(offset, step);
      for (size_t at = 0; at < bytes.size(); at += kRecordBytes) {
        position_ = offset + at;
        if (member_size(std::string_view(bytes).substr(at, kRecordBytes))) return;
      }
    }
    position_ = shard_->size;
  }

  /// Passes one member. False at the end of the archive, or of what this understands.
  bool step() {
    if (position_ + kRecordBytes > shard_->size) return false;
    const std::optional<uint64_t> size = member_size(view(position_, kRecordBytes));
    if (!size) return false;
    position_ += kRecordBytes;
    if (*size > 0 && *size <= kSmallMemberBytes && position_ + *size <= shard_->size) {
      view(position_, *size);
    }
    position_ += ceil_div(*size, kRecordBytes) * kRecordBytes;
    return true;
  }

  void walk_to(uint64_t end, uint64_t max_held_bytes) {
    while (position_ < end && held_bytes_ < max_held_bytes && step()) {
    }
  }

 private:
  std::string fetch(uint64_t offset, uint64_t length) const {
    std::string bytes(std::min(length, shard_->size - offset), '\0');
    shard_->read(offset, std::as_writable_bytes(std::span(bytes)), *io_);
    return bytes;
  }

  std::string_view view(uint64_t offset, uint64_t length) {
    if (!pieces_.empty()) {
      const auto& [start, bytes] = *pieces_.rbegin();
      const uint64_t end = start + bytes.size();
      if (offset + length <= end) return std::string_view(bytes).substr(offset - start, length);
      // It fell short of the next image, so ask for more from now on.
      if (offset <= end) piece_bytes_ = std::min(2 * piece_bytes_, 2 * kSmallMemberBytes);
    }
    const std::string& bytes = pieces_[offset] = fetch(offset, std::max(length, piece_bytes_));
    held_bytes_ += bytes.size();
    return std::string_view(bytes).substr(0, length);
  }

  const Shard* shard_;
  const IoContext* io_;
  ShardPieces pieces_;
  uint64_t position_ = 0;
  uint64_t piece_bytes_ = 2 * kKiB;
  uint64_t held_bytes_ = 0;
};

}  // namespace

std::optional<ShardPieces> fetch_tar_headers(const Shard& shard, size_t requests,
                                             const IoContext& io) {
  HeaderWalker first(shard, io);
  while (first.requests() < kTrialRequests) {
    if (!first.step()) return std::move(first.pieces());
  }
  const uint64_t start = first.position();
  const uint64_t hop = start / first.requests();
  if (hop < kLeastHopBytes) return std::nullopt;

  // A single chain of round trips would be slow, so walkers start at several places.
  const uint64_t rest = shard.size - std::min(start, shard.size);
  const uint64_t count = std::clamp<uint64_t>(rest / hop / kLeastHopsOfWalker, 1, requests);
  const uint64_t share = ceil_div(rest / count + 1, kRecordBytes) * kRecordBytes;
  std::vector<HeaderWalker> walkers(count, first.sibling());
  walkers[0] = std::move(first);
  parallel_for(count, static_cast<int>(count), [&](size_t i) {
    if (i > 0) walkers[i].find_header(start + i * share, hop / 4 / kRecordBytes * kRecordBytes);
    walkers[i].walk_to(start + (i + 1) * share, kMaxHeldHeaderBytes / count);
  });
  ShardPieces pieces;
  for (HeaderWalker& walker : walkers) pieces.merge(walker.pieces());
  return pieces;
}

}  // namespace headrace::image
