#pragma once

#include <memory>
#include <utility>

#include "base/bytes.h"

namespace headrace {

/// The machine's memory in bytes, whatever a container allows of it.
uint64_t physical_memory();

/// Owned, uninitialised memory aligned to 64 bytes. A large buffer uses huge pages: the first touch
/// of small ones costs more than the transfer that fills them.
class Buffer {
 public:
  Buffer() = default;
  /// Throws kUnavailable when the system has no room.
  explicit Buffer(size_t size);
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  MutableBytes bytes() const { return {data_, size_}; }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace headrace
