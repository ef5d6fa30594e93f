#pragma once

#include <nlohmann/json_fwd.hpp>
#include <stop_token>
#include <string>

#include "bench/cases/params.h"
#include "store/store.h"

// The worker's side of the protocol, for loaders written in C++. docs/workers.md describes it.
namespace headrace::bench {

using Json = nlohmann::json;

inline constexpr int kWorkerProtocol = 1;

/// The `setup` message. It lives as long as the worker.
struct WorkerSetup {
  const Json& message;  ///< All of it, for the fields that the workload adds.
  int rank = 0;
  int world_size = 1;
  int host = 0;
  int local_rank = 0;
  int local_size = 1;
  Params params;
  std::string url;
  StorageOptions storage_options;
  std::stop_token stop;

  Location location() const { return open_location(url, storage_options); }
};

/// One rank of a loader. For each run the methods are called in this order; only `run` is timed.
class NativeWorker {
 public:
  virtual ~NativeWorker() = default;

  /// `message` holds a "token" that is fresh for this run and the same on all ranks.
  virtual void prepare(const Json& /*message*/) {}
  /// Returns what it knows of bytes_read, bytes_written, num_reads, bytes_exchanged and retries,
  /// and any "metrics".
  virtual Json run() = 0;
  /// Returns the evidence for `Job::check_run`.
  virtual Json verify() = 0;
  /// Frees what the run loaded.
  virtual void release() = 0;
};

/// The reply to `run` for a worker whose requests all went through `counters`.
Json report_of(const IoCounters& counters);

}  // namespace headrace::bench
