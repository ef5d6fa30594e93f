#pragma once

#include <atomic>
#include <vector>

#include "base/buffer.h"
#include "tensor/load/destinations.h"
#include "tensor/load/host_link.h"

namespace headrace::loading {

/// A range of stored bytes, and the ranks of this host that copy from its block.
struct Share {
  Range range;
  std::vector<int> ranks;
};

/// Blocks of stored bytes that several parties want. It hands this rank's to the other ranks of its
/// host through shared memory, and has threads of its own, the copiers, take from theirs.
class SharedBlocks {
 public:
  /// `wants` are those of the whole host, each owned by a rank of it. A rank that is alone on its
  /// host has no `link`, and shares only with the relay.
  SharedBlocks(HostLink* link, const RangeIndex<Want>& wants, Destinations& destinations,
               const PoolShape& shape, Job& job);

  BlockPool& pool() { return pool_; }
  /// The other ranks that want some of `range`, and the part of it that holds all that they want.
  Share find_takers(Range range) const;
  /// The block is free again once those ranks and this rank's staging have copied from it, and,
  /// if it is `held`, once the caller has released it.
  void publish(std::byte* block, Share share, bool held);
  void release(std::byte* block);

 private:
  /// With an empty range, it says that the sender is done with the receiver's block.
  struct Note {
    uint64_t offset;
    Range range;
  };

  std::atomic<size_t>& users_of(const std::byte* block);
  void copy();

  HostLink* const link_;
  const int rank_;
  const RangeIndex<Want>& wants_;
  Destinations& destinations_;
  Job& job_;
  const Buffer unshared_;
  std::byte* const memory_;
  BlockPool pool_;
  std::vector<std::atomic<size_t>> users_;
  Inbox<std::pair<int, Note>> notes_;
};

}  // namespace headrace::loading
