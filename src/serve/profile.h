#pragma once

#include <cstdint>
#include <mutex>
#include <string_view>
#include <unordered_map>

namespace headrace::serve {

/// A model of a cloud's speed. Zero means no delay or no limit.
struct Profile {
  std::string_view name;
  double median_first_byte_seconds = 0;
  double bytes_per_second = 0;  ///< For each connection, in each direction.
  double reads_per_second = 0;
  double writes_per_second = 0;
  bool limits_each_prefix = false;  ///< Otherwise each bucket.
  int throttle_status = 0;
  /// How many times slower time runs. Requests may run this many seconds ahead of their rate.
  double dilation = 1;

  /// A draw from the log-normal distribution whose 95th percentile is 2.5 medians.
  double first_byte_seconds(uint64_t seed) const;
};

/// Throws kUsage for an unknown name.
const Profile& find_profile(std::string_view name);

/// Applies a profile's request rates. Thread-safe.
class RateLimiter {
 public:
  explicit RateLimiter(const Profile& profile) : profile_(profile) {}

  bool admit(std::string_view bucket, std::string_view key, bool writes, double now);

 private:
  const Profile& profile_;
  std::mutex mutex_;
  /// For each prefix or bucket, when the requests admitted so far will have been paid for.
  std::unordered_map<uint64_t, double> busy_until_;
  double next_sweep_ = 0;
};

}  // namespace headrace::serve
