#pragma once

#include <algorithm>

#include "tensor/planner.h"

namespace headrace::loading {

/// A larger budget does not make a pool larger than this.
inline constexpr uint64_t kMaxPoolBytes = 512 * kMiB;

/// How a pool's memory is cut into blocks.
struct PoolShape {
  uint64_t slab_bytes = 0;
  size_t slabs = 0;
  uint64_t block_bytes = 0;

  size_t blocks_per_slab() const { return slab_bytes / block_bytes; }
  size_t blocks() const { return slabs * blocks_per_slab(); }
  /// Those that reads may not take.
  size_t kept_blocks() const { return std::max<size_t>(blocks() / 16, 1); }
};

/// What a rank knows of its load once the plan is made.
struct Workload {
  bool near = false;    ///< See `is_near`.
  bool stages = false;  ///< Whether this rank has a staged target.
  bool relays = false;  ///< Whether any bytes travel between hosts.
  uint64_t reads = 0;   ///< Of all ranks.
  uint64_t read_size = 1;
  double shared = 0;  ///< The part of the bytes that several ranks want.
};

/// One rank's memory budget, divided. A pool that the load does not need has no slabs.
struct Budget {
  Budget(const ReadPolicy& policy, const Workload& work, uint64_t host_memory);

  int requests = 0;  ///< The most in flight.
  PoolShape staging;
  PoolShape shared;
  /// The most that a rank sends to other hosts at once, or receives. Equal on all ranks.
  uint64_t round_bytes = 0;
};

}  // namespace headrace::loading
