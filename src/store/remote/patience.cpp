#include "store/remote/patience.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "base/random.h"

namespace headrace::remote {
namespace {

/// Fewer bytes than this do not put off the deadline, so a trickle cannot hold a call for ever.
constexpr uint64_t kProgressBytes = 64 * kKiB;
/// One attempt at a large part may take longer than the timeout, and still deserves others.
constexpr int kFewestFruitlessAttempts = 5;
constexpr int kMaxBriefFailures = 6;
constexpr double kFirstBackOffSeconds = 0.025;
constexpr double kMaxBackOffSeconds = 4;
/// Six of the Hub's windows.
constexpr double kMaxQuotaSeconds = 1810;
constexpr double kSecondsBeforeWarning = 2;

/// Hashes of hosts. One that another has displaced is back with its next answer.
std::array<std::atomic<uint64_t>, 8192> hosts_that_answered;

}  // namespace

void Patience::on_time_passed(double seconds) {
  quiet_seconds_ += seconds;
  fruitless_seconds_ += seconds;
}

bool Patience::on_bytes(uint64_t fresh, uint64_t total) {
  if (total >= most_bytes_in_an_attempt_ + kProgressBytes) {
    most_bytes_in_an_attempt_ = total;
    fruitless_seconds_ = 0;
  }
  bytes_since_quiet_ += fresh;
  if (bytes_since_quiet_ < kProgressBytes) return false;
  bytes_since_quiet_ = 0;
  quiet_seconds_ = 0;
  return true;
}

void Patience::on_gain() {
  fruitless_seconds_ = 0;
  failures_ = brief_failures_ = 0;
}

std::optional<double> Patience::after(const Failure& failure) {
  ++failures_;
  if (failure.next == Failure::Next::kRetryBriefly && ++brief_failures_ >= kMaxBriefFailures) {
    return std::nullopt;
  }
  if (failure.waits_for_quota) {
    seconds_waited_for_quota_ += failure.min_wait_seconds;
    if (seconds_waited_for_quota_ > std::max(kMaxQuotaSeconds, timeout_seconds_)) {
      return std::nullopt;
    }
  } else if (failure.min_wait_seconds >= timeout_seconds_) {
    return std::nullopt;
  }
  if (fruitless_seconds_ >= timeout_seconds_ && failures_ >= kFewestFruitlessAttempts) {
    quiet_seconds_ = fruitless_seconds_;
    return std::nullopt;
  }
  // Between half and all of a growing wait, so that clients do not return in step.
  const double full = std::min({std::ldexp(kFirstBackOffSeconds, std::min(failures_ - 1, 16)),
                                kMaxBackOffSeconds, timeout_seconds_ / 16});
  return failure.min_wait_seconds + full * (1 + Random(hash_text(random_token())).uniform()) / 2;
}

bool Patience::is_worth_a_warning() const {
  return fruitless_seconds_ >= std::min(kSecondsBeforeWarning, timeout_seconds_ / 3);
}

void note_answer_from(std::string_view host) {
  const uint64_t hash = hash_text(host);
  std::atomic<uint64_t>& entry = hosts_that_answered[hash % hosts_that_answered.size()];
  if (entry.load(std::memory_order_relaxed) != hash) entry = hash;
}

bool has_ever_answered(std::string_view host) {
  const uint64_t hash = hash_text(host);
  return hosts_that_answered[hash % hosts_that_answered.size()] == hash;
}

}  // namespace headrace::remote
