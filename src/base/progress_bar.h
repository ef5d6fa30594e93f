#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>

namespace headrace {

/// Shows on standard error how far a transfer has come, for as long as it lives. A process shows
/// one at a time, the first.
class ProgressBar {
 public:
  /// With `shown` unset, the bar appears after a second, only on a terminal and only on a job's
  /// first rank, and leaves no trace. True also writes to a log, and ends in a line that stays.
  /// `done_bytes` is called on another thread.
  ProgressBar(std::optional<bool> shown, const std::string& label, uint64_t total_bytes,
              std::function<uint64_t()> done_bytes);

 private:
  std::jthread thread_;
};

}  // namespace headrace
