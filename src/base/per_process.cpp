#include "base/per_process.h"

#include <pthread.h>

namespace headrace {
namespace {

std::atomic<uint64_t> generation = 0;
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

uint64_t fork_generation() { return generation.load(std::memory_order_relaxed); }

}  // namespace headrace
