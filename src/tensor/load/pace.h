#pragma once

#include <algorithm>
#include <limits>

#include "base/bytes.h"

namespace headrace::loading {

/// How many requests to keep in flight. It starts with what the fastest link needs, and sheds
/// those that a slower one would only starve.
class Pace {
 public:
  explicit Pace(int most) : most_(most), limit_(most) {}

  int limit() const { return limit_; }

  /// A read has brought `bytes` in `seconds`, counted from a reply that took `latency`.
  void observe(uint64_t bytes, double seconds, double latency) {
    latency_ = std::min(latency_, latency);
    // No store limits a connection to so little, and a long way to it would not either.
    const double rate = static_cast<double>(bytes) / std::max(seconds, 1e-6);
    const bool starved = bytes >= kLongRead && rate < 2e6 && rate * latency_ < 64 * kKiB;
    limit_ = std::clamp(limit_ + (starved ? -1 : 1), std::min(kFewest, most_), most_);
  }

 private:
  static constexpr uint64_t kLongRead = 512 * kKiB;
  static constexpr int kFewest = 8;

  const int most_;
  int limit_;
  double latency_ = std::numeric_limits<double>::infinity();
};

}  // namespace headrace::loading
