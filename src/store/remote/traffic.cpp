#include "store/remote/traffic.h"

#include <algorithm>
#include <cmath>

namespace headrace::remote {
namespace {

constexpr double kLimitKeptOnThrottle = 0.7;
constexpr double kLimitGainPerSuccess = 0.1;
/// After this long without a refusal the limit doubles with each round, as the bad spell is over.
constexpr double kCalmSeconds = 5;

constexpr double kHedgesPerSuccess = 0.05;
constexpr double kNeedlessHedgePenalty = 2;
constexpr double kMinHedgeSeconds = 0.1;
/// Before any reply, nothing is known about the store's distance.
constexpr double kFirstHedgeSeconds = 0.5;
/// Each overdue attempt asks once a tick, so this many requests in a window come from a few.
constexpr int kFewOverdue = 8;
constexpr double kOverdueWindowSeconds = 0.02;
constexpr double kNearSeconds = 0.001;
constexpr double kFarSeconds = 0.015;
constexpr double kSecondsBetweenWarnings = 300;

}  // namespace

bool Traffic::try_enter() {
  const std::lock_guard lock(mutex_);
  if (!waiting_.empty() || in_flight_ + 1 > limit_) return false;
  ++in_flight_;
  return true;
}

void Traffic::enter_later(std::function<void()> admit) {
  std::unique_lock lock(mutex_);
  waiting_.push_back(std::move(admit));
  admit_waiting(lock);
}

void Traffic::leave() {
  std::unique_lock lock(mutex_);
  --in_flight_;
  admit_waiting(lock);
}

void Traffic::admit_waiting(std::unique_lock<std::mutex>& lock) {
  while (!waiting_.empty() && in_flight_ + 1 <= limit_) {
    const std::function<void()> admit = std::move(waiting_.front());
    waiting_.pop_front();
    ++in_flight_;
    lock.unlock();
    admit();
    lock.lock();
  }
}

void Traffic::on_success(double now) {
  progressed_at_ = now;
  const std::lock_guard lock(mutex_);
  limit_ += now - lowered_at_ > kCalmSeconds ? 1 : kLimitGainPerSuccess;
  hedge_budget_ = std::min(hedge_budget_ + kHedgesPerSuccess, kHedgeBurst);
}

void Traffic::on_throttled(double sent_at, double now) {
  // One stray refusal of a lone request must not make the next burst crawl.
  constexpr double kMinLimit = 4;
  const std::lock_guard lock(mutex_);
  // Attempts sent before the last cut say nothing about the present limit.
  if (sent_at < lowered_at_) return;
  lowered_at_ = now;
  limit_ = std::max(kMinLimit, std::min<double>(limit_, in_flight_) * kLimitKeptOnThrottle);
}

void Traffic::Estimate::add(double sample) {
  deviation += (std::abs(sample - mean) - deviation) / 8;
  mean += (sample - mean) / 8;
}

int Traffic::RecentCount::add(double now) {
  if (const double age = now - since; age > kOverdueWindowSeconds) {
    before = age > 2 * kOverdueWindowSeconds ? 0 : count;
    count = 0;
    since = now;
  }
  return std::max(before, ++count);
}

void Traffic::on_progress(Wait wait, double seconds, double sent_at, double now) {
  const std::lock_guard lock(mutex_);
  if (!answered_) first_byte_.mean = seconds;
  answered_ = true;
  estimate(wait).add(seconds);
  newest_answered_sent_at_ = std::max(newest_answered_sent_at_, sent_at);
  last_activity_ = now;
}

// A long wait alone may mean a busy server or a full link, where a hedge only adds load. As in
// TCP's RACK-TLP (RFC 8985), an attempt counts as stuck once one sent well after it fell silent has
// been answered. When the whole store is quiet, one hedge at a time probes for that evidence. None
// is needed while only a few attempts are overdue, since a busy store delays many.
bool Traffic::take_hedge(Wait wait, double seconds, double since, double now) {
  if (seconds < kMinHedgeSeconds) return false;
  const std::lock_guard lock(mutex_);
  const Estimate& usual = estimate(wait);
  const double patience =
      std::max({answered_ ? kMinHedgeSeconds : kFirstHedgeSeconds,
                usual.mean + std::max(usual.mean, 4 * usual.deviation), 2 * first_byte_.mean});
  if (seconds < patience) return false;
  const bool few_are_overdue = overdue_.add(now) <= kFewOverdue;
  if (hedge_budget_ < 1) return false;
  const bool overtaken = newest_answered_sent_at_ > since + patience * 0.75;
  const bool store_is_quiet = now - last_activity_ > patience * 0.75;
  if (!overtaken && !store_is_quiet && !few_are_overdue) return false;
  hedge_budget_ -= 1;
  last_activity_ = now;
  return true;
}

void Traffic::on_needless_hedge() {
  const std::lock_guard lock(mutex_);
  hedge_budget_ = std::max(hedge_budget_ - kNeedlessHedgePenalty, 0.0);
}

bool Traffic::take_warning(double now) {
  const std::lock_guard lock(mutex_);
  if (now - warned_at_ < kSecondsBetweenWarnings) return false;
  warned_at_ = now;
  return true;
}

void Traffic::on_good_reply(double seconds, double ready_seconds) {
  const std::lock_guard lock(mutex_);
  answered_at_once_ = answered_at_once_ || seconds < kNearSeconds;
  latest_were_slow_ <<= 1;
  latest_were_slow_[0] = std::min(seconds, ready_seconds) > kFarSeconds;
  const size_t latest = std::min(++good_replies_, latest_were_slow_.size());
  near_ = answered_at_once_ && 4 * latest_were_slow_.count() <= latest;
}

}  // namespace headrace::remote
