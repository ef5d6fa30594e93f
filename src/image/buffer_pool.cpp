#include "image/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "base/per_process.h"

namespace headrace::image {

struct BufferPool::Shelf {
  explicit Shelf(uint64_t max_bytes) : room(max_bytes) {}

  std::unique_ptr<Buffer> take(size_t size) {
    const std::lock_guard lock(mutex);
    auto& stack = idle[size];
    if (stack.empty()) return nullptr;
    std::unique_ptr<Buffer> buffer = std::move(stack.back());
    stack.pop_back();
    room += size;
    return buffer;
  }

  void put(std::unique_ptr<Buffer> buffer) {
    if (generation != fork_generation()) return;  // The parent may have held the mutex.
    const std::lock_guard lock(mutex);
    if (buffer->size() > room) return;
    room -= buffer->size();
    idle[buffer->size()].push_back(std::move(buffer));
  }

  const uint64_t generation = fork_generation();
  std::mutex mutex;
  uint64_t room;
  std::map<size_t, std::vector<std::unique_ptr<Buffer>>> idle;
};

BufferPool::BufferPool(uint64_t max_idle_bytes) : shelf_(std::make_shared<Shelf>(max_idle_bytes)) {}

std::shared_ptr<Buffer> BufferPool::take(size_t size) const {
  std::unique_ptr<Buffer> buffer = shelf_->take(size);
  if (!buffer) buffer = std::make_unique<Buffer>(size);
  return {buffer.release(), [home = std::weak_ptr(shelf_)](Buffer* released) {
            std::unique_ptr<Buffer> owned(released);
            if (const auto shelf = home.lock()) shelf->put(std::move(owned));
          }};
}

std::shared_ptr<Buffer> BufferPool::take_at_least(size_t size) const {
  return take(std::bit_ceil(std::max<size_t>(size, 4 * kKiB)));
}

}  // namespace headrace::image
