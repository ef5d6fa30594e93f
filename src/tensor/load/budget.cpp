#include "tensor/load/budget.h"

#include <bit>

namespace headrace::loading {
namespace {

/// What the transport holds for a request.
constexpr uint64_t kBytesPerConnection = 128 * kKiB;
/// Smaller blocks cost more to hand over than to fill; larger ones fall out of the caches.
constexpr uint64_t kMinBlock = 64 * kKiB;
constexpr uint64_t kMaxBlock = kMiB;
constexpr uint64_t kBlockAlignment = 64;
constexpr uint64_t kMaxSlab = 8 * kMiB;
constexpr uint64_t kMaxRound = 32 * kMiB;
/// Replies that wait for the relay lie in the kernel. Once all sockets hold a 16th of the memory,
/// Linux starves each, so the relay's own would crawl and never free the others.
constexpr uint64_t kMemoryPerWaitingByte = 80;
constexpr uint64_t kFewestRelayedRequests = 4;

/// A block for each request and some to spare, as large as the memory allows.
PoolShape cut_pool(uint64_t bytes, uint64_t slab_bytes, int requests, uint64_t max_block) {
  PoolShape pool{slab_bytes, bytes / slab_bytes};
  const uint64_t per_slab = ceil_div<uint64_t>(requests + requests / 8 + 4, pool.slabs);
  const uint64_t least = std::min({kMinBlock, slab_bytes, bytes / 4});
  const uint64_t block = std::min(std::max(slab_bytes / per_slab, least), max_block);
  pool.block_bytes = std::max(block / kBlockAlignment, uint64_t{1}) * kBlockAlignment;
  // More blocks would only let the reads run further ahead of those who empty them.
  const uint64_t enough = 2 * requests + 8;
  pool.slabs = std::min(pool.slabs, ceil_div<uint64_t>(enough, pool.blocks_per_slab()));
  if (slab_bytes == bytes) pool.slab_bytes = std::min(bytes, enough * pool.block_bytes);
  return pool;
}

}  // namespace

Budget::Budget(const ReadPolicy& policy, const Workload& work, uint64_t host_memory) {
  const LoadShape& shape = policy.shape;
  const uint64_t budget = policy.options.memory_budget;
  uint64_t most = work.near ? policy.near_requests_in_flight : policy.requests_in_flight;
  // A quarter of the budget is left to the transport and the plan.
  if (shape.store.remote && !policy.options.requests_in_flight) {
    most = std::min(most, budget / 4 / kBytesPerConnection);
    if (work.relays) {
      const uint64_t waiting = host_memory / kMemoryPerWaitingByte / shape.host_ranks;
      most = std::min(most, std::max(waiting / work.read_size, kFewestRelayedRequests));
    }
  }
  requests = static_cast<int>(std::max<uint64_t>(std::min(most, work.reads), 1));

  uint64_t left = std::min(budget / 4 * 3, kMaxPoolBytes);
  uint64_t max_block = kMaxBlock;
  if (work.relays) {
    // One buffer to send from, and two to receive into.
    round_bytes = std::min(left / 12, kMaxRound);
    left -= 3 * round_bytes;
  }
  const bool shares = shape.host_ranks > 1 || work.relays;
  if (work.stages) {
    const uint64_t bytes = !shares ? left : work.shared > 0.5 ? left / 3 : left / 3 * 2;
    // Allocators of pinned memory round up to a power of two.
    staging = cut_pool(bytes, std::min(std::bit_floor(bytes / 4), kMaxSlab), requests, max_block);
    max_block = staging.block_bytes;
    left -= bytes;
  }
  if (shares) {
    // What a rank maps of the others' memory counts as its own, so the host divides one pool.
    const uint64_t bytes = std::max(left / shape.host_ranks, 4 * kKiB);
    if (work.relays) max_block = std::min(max_block, round_bytes / (shape.hosts - 1));
    shared = cut_pool(bytes, bytes, requests, max_block);
  }
  for (const PoolShape& pool : {staging, shared}) {
    if (pool.slabs > 0) requests = std::min<int>(requests, pool.blocks() - pool.kept_blocks());
  }
}

}  // namespace headrace::loading
