#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <limits>

#include "tensor/load/job.h"
#include "tensor/load/pieces.h"
#include "tensor/planner.h"
#include "tensor/strided_copy.h"

namespace headrace::loading {

/// All the memory that one rank fills. Each stored byte is offered at most once, from any thread.
///
/// Staged targets are cut into tiles, which are packed into buffers in order of address. Only a
/// window of those buffers exists at a time, and bytes beyond it must wait. That cannot deadlock,
/// since every rank starts its reads in order of address, and the window always reaches a whole
/// read past the end of its oldest buffer.
class Destinations {
 public:
  Destinations(std::span<const TensorTarget> targets, std::span<const Piece> pieces,
               const ReadPolicy& policy, Job& job);

  const std::vector<Footprint>& footprints() const { return footprints_; }
  uint64_t bytes() const { return bytes_; }

  bool accepts(Range range) const { return range.end <= window_end_; }
  /// Takes what is wanted of accepted bytes, and returns how much that was.
  uint64_t write(Address address, Bytes bytes);
  /// Where the accepted bytes from `address` on belong, if they are a long run.
  MutableBytes run_at(Address address) const;

  /// Moves the window until every tile is committed, calling `moved` after each step.
  void stage(TileSink& sink, const std::function<void()>& moved);
  /// Under the job's lock.
  bool complete() const { return in_place_.missing == 0 && committed_ == batches_.size(); }

 private:
  /// The tiles of one buffer.
  struct Batch {
    std::atomic<uint64_t> missing = 0;
    std::byte* buffer = nullptr;
    Range extent;
    std::vector<Tile> tiles;
  };
  struct Entry {
    StridedCopy copy;
    Batch* batch;
    std::byte* in_place;  ///< Null for a tile, which lies at `offset` of its batch's buffer.
    uint64_t offset = 0;

    Range extent() const { return copy.extent(); }
    std::byte* destination() const {
      return in_place != nullptr ? in_place : batch->buffer + offset;
    }
  };

  void pack(std::vector<std::pair<StridedCopy, Tile>> tiles, std::vector<Entry>& entries);

  Job& job_;
  const ReadPolicy& policy_;
  const uint64_t buffer_bytes_;
  std::vector<Footprint> footprints_;
  uint64_t bytes_ = 0;
  RangeIndex<Entry> entries_;
  Batch in_place_;
  std::deque<Batch> batches_;
  size_t committed_ = 0;
  std::atomic<Address> window_end_ = std::numeric_limits<Address>::max();
};

}  // namespace headrace::loading
