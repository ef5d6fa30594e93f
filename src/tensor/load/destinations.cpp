#include "tensor/load/destinations.h"

#include <bit>

#include "base/text.h"

namespace headrace::loading {
namespace {

constexpr uint64_t kTileAlignment = 64;
constexpr uint64_t kMaxBufferBytes = 32 * kMiB;
/// A shorter run costs more in system calls than the copy that it saves.
constexpr uint64_t kMinDirectRun = 64 * kKiB;

/// Cuts `box` into tiles of at most `limit` bytes, across the dimensions stored furthest apart.
void cut_into_tiles(const Piece& piece, Box box, uint64_t limit,
                    std::vector<std::pair<StridedCopy, Tile>>& tiles) {
  const uint64_t bytes = byte_count(piece.dtype, box.shape);
  if (bytes <= limit) {
    StridedCopy copy(piece.chunk, piece.dtype, box, row_major_strides(box.shape));
    tiles.emplace_back(std::move(copy), Tile{piece.target, std::move(box)});
    return;
  }
  size_t outer = 0;
  for (size_t d = 1; d < box.shape.size(); ++d) {
    if (box.shape[outer] == 1 ||
        (box.shape[d] > 1 && piece.chunk.strides[d] > piece.chunk.strides[outer])) {
      outer = d;
    }
  }
  int64_t step = std::max<int64_t>(limit / ceil_div<uint64_t>(bytes, box.shape[outer]), 1);
  // Eight elements of any dtype are whole bytes.
  if (step > 8) step -= step % 8;
  for (const int64_t end = box.origin[outer] + box.shape[outer]; box.origin[outer] < end;
       box.origin[outer] += step) {
    box.shape[outer] = std::min(step, end - box.origin[outer]);
    cut_into_tiles(piece, box, limit, tiles);
  }
}

}  // namespace

Destinations::Destinations(std::span<const TensorTarget> targets, std::span<const Piece> pieces,
                           const ReadPolicy& policy, Job& job)
    : job_(job),
      policy_(policy),
      // Allocators of pinned memory round up to a power of two.
      buffer_bytes_(std::min(std::bit_floor(policy.staging_bytes / 8), kMaxBufferBytes)) {
  std::vector<Entry> entries;
  std::vector<std::pair<StridedCopy, Tile>> tiles;
  for (const Piece& piece : pieces) {
    const TensorTarget& target = targets[piece.target];
    with_context(fmt::format("tensor '{}'", printable(target.name)), [&] {
      const Shape strides =
          target.strides.empty() ? row_major_strides(target.box.shape) : target.strides;
      StridedCopy copy(piece.chunk, piece.dtype, piece.box, strides);
      footprints_.push_back(copy.footprint());
      bytes_ += copy.bytes();
      if (target.staged) return cut_into_tiles(piece, piece.box, buffer_bytes_, tiles);
      in_place_.missing += copy.bytes();
      const int64_t offset =
          byte_distance(piece.dtype, target.box.origin, piece.box.origin, strides);
      entries.push_back({std::move(copy), &in_place_, target.data + offset});
    });
  }
  pack(std::move(tiles), entries);
  entries_ = RangeIndex(std::move(entries));
  if (!batches_.empty()) window_end_ = batches_.front().extent.begin;
}

void Destinations::pack(std::vector<std::pair<StridedCopy, Tile>> tiles,
                        std::vector<Entry>& entries) {
  std::ranges::sort(tiles, {}, [](const auto& tile) { return tile.first.extent().begin; });
  uint64_t used = buffer_bytes_;
  for (auto& [copy, tile] : tiles) {
    if (used + copy.bytes() > buffer_bytes_) {
      batches_.emplace_back().extent = copy.extent();
      used = 0;
    }
    Batch& batch = batches_.back();
    batch.missing += copy.bytes();
    batch.extent.end = std::max(batch.extent.end, copy.extent().end);
    tile.offset = std::exchange(used, round_up(used + copy.bytes(), kTileAlignment));
    entries.push_back({std::move(copy), &batch, nullptr, tile.offset});
    batch.tiles.push_back(std::move(tile));
  }
}

uint64_t Destinations::write(Address address, Bytes bytes) {
  uint64_t taken = 0;
  entries_.for_each_overlapping({address, address + bytes.size()}, [&](const Entry& entry) {
    const uint64_t copied = entry.copy.apply(address, bytes, entry.destination());
    taken += copied;
    if (copied != 0 && entry.batch->missing.fetch_sub(copied) == copied) job_.update([] {});
  });
  return taken;
}

MutableBytes Destinations::run_at(Address address) const {
  MutableBytes run;
  entries_.for_each_overlapping({address, address + 1}, [&](const Entry& entry) {
    // A buffer is taken back as soon as it is full, perhaps while other entries copy from it.
    if (entry.in_place != nullptr && run.empty()) run = entry.copy.run_at(address, entry.in_place);
  });
  return run.size() >= kMinDirectRun ? run : MutableBytes();
}

void Destinations::stage(TileSink& sink, const std::function<void()>& moved) {
  for (size_t opened = 0; committed_ < batches_.size();) {
    Batch& oldest = batches_[committed_];
    while (opened < batches_.size() &&
           ((opened - committed_ + 1) * buffer_bytes_ <= policy_.staging_bytes ||
            batches_[opened].extent.begin < oldest.extent.end + policy_.max_read)) {
      batches_[opened++].buffer = sink.acquire(buffer_bytes_);
      job_.update([&] {
        window_end_ = opened < batches_.size() ? batches_[opened].extent.begin
                                               : std::numeric_limits<Address>::max();
      });
    }
    moved();
    job_.wait([&] { return oldest.missing == 0; });
    sink.commit(oldest.tiles);
    job_.update([&] { ++committed_; });
  }
}

}  // namespace headrace::loading
