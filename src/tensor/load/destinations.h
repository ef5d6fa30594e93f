#pragma once

#include <atomic>

#include "tensor/load/staging.h"

namespace headrace::loading {

/// All the memory that one rank fills. Each stored byte is offered at most once, from any thread.
class Destinations {
 public:
  Destinations(TileSink* tiles, Job& job) : job_(job), staging_(tiles, job) {}

  void add(const Piece& piece, const TensorTarget& target);
  /// Stored bytes that the load needs for itself.
  void add(Range range, std::byte* data);
  /// Ends the adding.
  void start(const PoolShape& staging);

  const std::vector<Footprint>& footprints() const { return footprints_; }
  Staging& staging() { return staging_; }

  /// Takes what the targets that are filled in place want of these bytes.
  void write(Address address, Bytes bytes);
  /// Where the bytes from `address` on belong, if they are a long run of such a target.
  MutableBytes run_at(Address address) const;
  /// Waits until every target is whole.
  void finish();

 private:
  struct Entry {
    StridedCopy copy;
    std::byte* data;

    Range extent() const { return copy.extent(); }
  };

  Job& job_;
  std::vector<Footprint> footprints_;
  std::vector<Entry> added_;
  RangeIndex<Entry> entries_;
  std::atomic<uint64_t> missing_ = 0;
  Staging staging_;
};

}  // namespace headrace::loading
