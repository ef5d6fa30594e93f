#pragma once

#include <atomic>
#include <queue>
#include <vector>

#include "tensor/load/destinations.h"
#include "tensor/load/host_link.h"

namespace headrace::loading {

/// Stored bytes that other ranks of this host want.
struct Block {
  Range range;
  std::vector<int> consumers;
};

/// Hands blocks to the other ranks of a host through shared memory, and takes theirs.
///
/// A store's threads cannot wait, so a read reserves slots for all its blocks before it starts. It
/// takes each only when the bytes arrive, though, and the lowest free slot comes first: while the
/// consumers keep up, few pages are ever touched and they stay in the cache. A consumer unmaps the
/// high slots after each use, so its resident memory does not grow with the number of ranks.
class HostRing {
 public:
  /// `wants` are those of the whole host, each owned by a rank of it.
  HostRing(HostLink& link, const RangeIndex<Want>& wants, Destinations& destinations,
           const ReadPolicy& policy, Job& job);

  /// Keeps later reservations to the low slots, for a store that outruns the consumers anyway.
  void use_little_memory(bool little) { slot_limit_ = little ? kept_slots_ : slots_; }
  /// The blocks of a read, in order. Waits until it has reserved a slot for each.
  std::vector<Block> reserve(Range read);
  /// One of the reserved slots.
  std::byte* take_slot();
  /// The slot is free again once every consumer has copied from it.
  void publish(const std::byte* slot, const Block& block);

  /// Copies the blocks that were waiting for the destinations to accept them.
  void resume();
  uint64_t bytes_received() const { return bytes_received_; }

 private:
  /// With an empty range, it says that the sender is done with the receiver's slot.
  struct Note {
    uint64_t slot;
    Range range;
  };

  void receive(int sender, const Note& note);

  HostLink& link_;
  const RangeIndex<Want>& wants_;
  Destinations& destinations_;
  Job& job_;
  const uint64_t block_bytes_;
  const size_t slots_;
  const size_t kept_slots_;
  size_t slot_limit_ = slots_;
  std::atomic<uint64_t> bytes_received_ = 0;
  size_t reserved_ = 0;  ///< Under the job's lock.

  std::mutex mutex_;
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> free_slots_;
  std::vector<size_t> consumers_left_;
  std::vector<std::pair<int, Note>> waiting_;
};

}  // namespace headrace::loading
