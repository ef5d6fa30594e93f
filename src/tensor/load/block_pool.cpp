#include "tensor/load/block_pool.h"

#include "base/error.h"

namespace headrace::loading {

void BlockPool::add_slab(std::byte* slab) {
  for (size_t i = shape_.blocks_per_slab(); i-- > 0;) give_back(slab + i * shape_.block_bytes);
}

std::byte* BlockPool::take(const Wake* wake) {
  std::unique_lock lock(mutex_);
  if (wake != nullptr && free_.size() <= shape_.kept_blocks()) {
    paused_.push_back(*wake);
    return nullptr;
  }
  freed_.wait(lock, stop_, [&] { return !free_.empty(); });
  throw_if_stopped(stop_);
  std::byte* const block = free_.back();
  free_.pop_back();
  return block;
}

void BlockPool::give_back(std::byte* block) {
  Wake wake;
  {
    const std::lock_guard lock(mutex_);
    free_.push_back(block);
    if (free_.size() > shape_.kept_blocks() && !paused_.empty()) {
      wake = std::move(paused_.front());
      paused_.pop_front();
    }
  }
  freed_.notify_one();
  if (wake) wake();
}

}  // namespace headrace::loading
