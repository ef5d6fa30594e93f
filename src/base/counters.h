#pragma once

#include <atomic>
#include <cstdint>

namespace headrace {

/// What one job asked of a store, counted as a server would: every attempt, metadata included.
/// Safe to read while the job runs.
struct IoCounters {
  std::atomic<uint64_t> bytes_read = 0;
  std::atomic<uint64_t> bytes_written = 0;
  std::atomic<uint64_t> requests = 0;
  std::atomic<uint64_t> retries = 0;
  std::atomic<uint64_t> hedges = 0;
};

}  // namespace headrace
