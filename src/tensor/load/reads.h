#pragma once

#include "tensor/load/checks.h"
#include "tensor/load/delivery.h"
#include "tensor/load/pace.h"

namespace headrace::loading {

/// One rank's requests to the store.
class Reads {
 public:
  /// Beyond one read, no more than `most_requests` or `most_bytes` are in flight.
  Reads(const Checkpoint& checkpoint, const Checks& checks, int most_requests, uint64_t most_bytes,
        Job& job)
      : checkpoint_(checkpoint),
        checks_(checks),
        most_bytes_(most_bytes),
        job_(job),
        pace_(most_requests) {}

  /// Waits for its turn, but not for the bytes.
  void start(Range range, const Routes& routes);
  /// Waits for the reads in flight, after a failure too.
  void drain();
  /// The most bytes that were asked for by the requests in flight at one time.
  uint64_t peak_bytes() const { return peak_bytes_; }

 private:
  class Sink;

  const Checkpoint& checkpoint_;
  const Checks& checks_;
  const uint64_t most_bytes_;
  Job& job_;
  // Under the job's lock.
  Pace pace_;
  int requests_ = 0;
  uint64_t bytes_ = 0;
  uint64_t peak_bytes_ = 0;
};

}  // namespace headrace::loading
