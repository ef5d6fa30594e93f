#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stop_token>
#include <vector>

#include "base/bytes.h"
#include "store/wake.h"
#include "tensor/load/budget.h"

// Why a load cannot deadlock, however small its budget and in whatever order bytes arrive.
//
// A load has up to two pools: staging blocks, which go to the TileSink, and shared blocks, which go
// to other ranks. Each party below waits only for those above it.
//
// 1. A collective waits for every rank's relay, and a relay for nothing but a short timer: one that
//    has no room says so, and is sent nothing.
// 2. A stager empties staging blocks. It may wait for the GPU, and so for a collective.
// 3. A copier empties shared blocks, and waits for a staging block.
// 4. The forwarder empties what the relay received, and waits for a block of either pool. The
//    blocks that it fills never go to the relay.
// 5. The relay frees the shared blocks that it has sent, once the receivers' forwarders have room.
// 6. A read holds at most one block, which it fills without waiting for anything but its socket.
//    It pauses only while it holds none.
//
// Reads may not take the last blocks of a pool, so 3 and 4 never wait for 5 or 6. And a pool has a
// block for every read in flight, so no read waits for another: a slow one holds up only itself.
namespace headrace::loading {

/// Equal blocks of memory. The one freed last is lent first, while it is still mapped and cached.
class BlockPool {
 public:
  BlockPool(const PoolShape& shape, std::stop_token stop) : shape_(shape), stop_(std::move(stop)) {}

  const PoolShape& shape() const { return shape_; }
  /// Takes in `shape().slab_bytes` of memory, which must outlive the use of its blocks.
  void add_slab(std::byte* slab);

  /// For a read, which has a `wake`: null if it must pause until that is called. For other threads:
  /// waits, and throws kCancelled when stopped.
  std::byte* take(const Wake* wake);
  void give_back(std::byte* block);

 private:
  const PoolShape shape_;
  const std::stop_token stop_;
  std::mutex mutex_;
  std::condition_variable_any freed_;
  std::vector<std::byte*> free_;
  std::deque<Wake> paused_;
};

}  // namespace headrace::loading
