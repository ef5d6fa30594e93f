#include "serve/profile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace headrace::serve {
namespace {

constexpr std::array<Profile, 4> kProfiles{{
    {"loopback"},
    {"s3", 0.030, 90e6, 5500, 3500, true, 503},
    {"s3-dilated", 0.300, 9e6, 550, 350, true, 503, 10},
    {"gcs", 0.045, 150e6, 5000, 1000, false, 429},
}};

constexpr double kTailOverMedian = 2.5;
constexpr double kNormalPercentile95 = 1.6448536;

}  // namespace

double Profile::first_byte_seconds(uint64_t seed) const {
  if (median_first_byte_seconds == 0) return 0;
  Random random(seed);
  const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
  const double normal = radius * std::cos(2 * std::numbers::pi * random.uniform());
  return median_first_byte_seconds * std::pow(kTailOverMedian, normal / kNormalPercentile95);
}

const Profile& find_profile(std::string_view name) {
  const std::string wanted = lowercase(trim(name));
  std::vector<std::string> known;
  for (const Profile& profile : kProfiles) {
    if (profile.name == wanted) return profile;
    known.emplace_back(profile.name);
  }
  fail(ErrorKind::kUsage, "unknown profile '{}'; {}", name, suggestion(wanted, known));
}

bool RateLimiter::admit(std::string_view bucket, std::string_view key, bool writes, double now) {
  const double rate = writes ? profile_.writes_per_second : profile_.reads_per_second;
  if (rate == 0) return true;
  const std::string_view prefix =
      profile_.limits_each_prefix ? key.substr(0, key.rfind('/') + 1) : "";
  const std::lock_guard lock(mutex_);
  if (now >= next_sweep_) {
    std::erase_if(busy_until_, [now](const auto& entry) { return entry.second <= now; });
    next_sweep_ = now + profile_.dilation;
  }
  double& busy_until = busy_until_[mix(mix(hash_text(bucket), hash_text(prefix)), writes ? 1 : 0)];
  if (busy_until >= now + profile_.dilation) return false;
  busy_until = std::max(busy_until, now) + 1 / rate;
  return true;
}

}  // namespace headrace::serve
