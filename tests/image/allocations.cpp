#include "allocations.h"

#include <cstdlib>
#include <new>

namespace {

thread_local size_t allocation_count = 0;

}  // namespace

size_t headrace::test::allocations_of_this_thread() { return allocation_count; }

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocation_count;
  return std::malloc(size);
}

void* operator new(size_t size) {
  void* memory = operator new(size, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
