#pragma once

#include <memory>

#include "base/buffer.h"

namespace headrace::image {

/// Reuses buffers, since the first touch of fresh pages costs more than filling them. Thread-safe,
/// and a buffer may outlive its pool.
class BufferPool {
 public:
  /// Keeps up to `max_idle_bytes` that nobody uses.
  explicit BufferPool(uint64_t max_idle_bytes);

  /// Exactly `size` bytes, so callers should ask for few different sizes.
  std::shared_ptr<Buffer> take(size_t size) const;
  /// At least `size` bytes: a power of two.
  std::shared_ptr<Buffer> take_at_least(size_t size) const;

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace headrace::image
