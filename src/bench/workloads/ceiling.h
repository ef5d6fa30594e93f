#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bench/cases/loader.h"
#include "bench/cases/settings.h"
#include "bench/running/native_worker.h"

// The `ceiling` arm: a bare parallel fetch that parses nothing. No loader can beat it by much, so
// it tells the user whether the store or the loader is the limit.
namespace headrace::bench {

struct CeilingSettings {
  std::optional<int> connections;

  void bind(Keys& keys);
};

struct CeilingTask {
  std::vector<ReadRequest> reads;  ///< Each has a length.
  /// How much memory the rank fills. If the reads are larger, they go round it; if they are
  /// smaller, the rest is filled without the store.
  uint64_t memory_bytes = 0;
  /// Whether that memory is allocated and touched before the timed run.
  bool preallocated = false;
};

/// Reads of bytes [begin, begin + length) of `objects` laid end to end, going round at their end.
std::vector<ReadRequest> reads_across(std::span<const ObjectInfo> objects, uint64_t begin,
                                      uint64_t length);

/// The set-up fields of a rank. The keys of the reads are those of the store at `url`.
Json ceiling_setup(const std::string& url, const CeilingTask& task);

/// Throws unless the rank that gave this reply to `verify` received all that it asked for.
void check_ceiling(const Json& evidence);

std::unique_ptr<NativeWorker> make_ceiling_worker(const WorkerSetup& setup);

/// The same transfers by AWS's own client, which shows what Headrace's client costs.
Loader crt_loader();

}  // namespace headrace::bench
