#include "base/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/error.h"
#include "base/units.h"

namespace headrace {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = 2 * kMiB;

/// Maps `size` bytes that start on a huge page, or returns null.
std::byte* map_huge(size_t size) {
  if (size > std::numeric_limits<size_t>::max() / 2) return nullptr;
  const size_t length = round_up(size, static_cast<size_t>(getpagesize()));
  void* mapping =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = round_up(address, kHugePage) - address;
  std::byte* data = static_cast<std::byte*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(data + length, kHugePage - lead);
  madvise(data, length, MADV_HUGEPAGE);
  return data;
}

}  // namespace

uint64_t physical_memory() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
}

Buffer::Buffer(size_t size) : size_(size) {
  data_ = size >= kHugePage ? map_huge(size)
                            : static_cast<std::byte*>(std::aligned_alloc(
                                  kAlignment, round_up(std::max<size_t>(size, 1), kAlignment)));
  if (data_ == nullptr) {
    fail(ErrorKind::kUnavailable, "cannot allocate {}: not enough memory", format_bytes(size));
  }
}

Buffer::~Buffer() {
  if (size_ >= kHugePage) {
    munmap(data_, size_);
  } else {
    std::free(data_);
  }
}

}  // namespace headrace
