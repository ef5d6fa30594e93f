#include "bench/running/native_worker.h"

#include "bench/support/json.h"

namespace headrace::bench {

Json report_of(const IoCounters& counters) {
  return {{"bytes_read", counters.bytes_read.load()},
          {"bytes_written", counters.bytes_written.load()},
          {"num_reads", counters.requests.load()},
          {"retries", counters.retries.load()}};
}

}  // namespace headrace::bench
