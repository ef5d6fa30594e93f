#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

namespace headrace {

/// One HTTP request. Times are those of `monotonic_seconds`.
struct RequestRecord {
  double start = 0;
  double first_byte = 0;  ///< When the reply began.
  double end = 0;
  uint64_t bytes = 0;  ///< Of the bodies, both ways.
  int status = 0;      ///< 0 if no reply came.
};

/// Keeps the first kCapacity requests that lie between `start` and `take`. Thread-safe.
class RequestLog {
 public:
  static constexpr size_t kCapacity = 10'000;

  void start();
  bool recording() const { return recording_; }
  void add(const RequestRecord& record);
  /// Ends the recording.
  std::vector<RequestRecord> take();

 private:
  std::atomic<bool> recording_ = false;
  std::mutex mutex_;
  double started_at_ = 0;
  std::vector<RequestRecord> records_;
};

/// The requests that this process makes of any store.
RequestLog& client_request_log();

}  // namespace headrace
