#include "store/credentials/credentials.h"

#include <algorithm>
#include <ctime>

#include "base/log.h"
#include "store/store_threads.h"

namespace headrace::credentials {
namespace {

constexpr double kRefreshAheadSeconds = 300;
/// Time for a signed request to reach the store.
constexpr double kTravelSeconds = 10;
/// Credentials that look expired on arrival still get a chance: the clock may be wrong.
constexpr double kMinLifetimeSeconds = 1;
constexpr double kMinSecondsBetweenFailures = 1;
constexpr double kMaxSecondsBetweenFailures = 15;
/// For so long a refusal does not start another search, after one that found nothing.
constexpr double kSecondsToTrustEmptySearch = 5;
constexpr double kSecondsBetweenEmptySearches = 60;

/// Unlike the monotonic clock, this one runs on while the machine sleeps, as expiry does.
double boot_seconds() {
  timespec time{};
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

}  // namespace

std::shared_ptr<const Credentials> Cache::get() {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  const double now = boot_seconds();
  if (now >= state.fetch_at && !state.fetching) {
    start_background_thread("headrace-auth", [self = shared_from_this()] { self->fetch(); });
    state.fetching = true;
  }
  if (now < state.usable_until) return state.current;
  if (state.fetching) return nullptr;
  std::rethrow_exception(state.error);
}

bool Cache::discard(const Credentials& refused) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  if (state.current.get() != &refused) return true;
  if (refused.anonymous() && boot_seconds() < state.fetched_at + kSecondsToTrustEmptySearch) {
    return false;
  }
  state.current.reset();
  state.fetch_at = state.usable_until = 0;
  return true;
}

void Cache::fetch() {
  std::shared_ptr<const Credentials> fresh;
  std::exception_ptr error;
  std::string cause;
  try {
    fresh = std::make_shared<Credentials>(source_());
    cause = fresh->origin;
  } catch (const std::exception& failure) {
    error = std::current_exception();
    cause = failure.what();
  }
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  const double now = boot_seconds();
  state.fetching = false;
  // The vendors' libraries report a metadata server that is slow to answer as "no credentials".
  if (state.has_had_some && (!fresh || fresh->anonymous())) {
    cause = "the credentials could not be renewed: " + cause;
    log_line(state.error ? LogLevel::kInfo : LogLevel::kWarning, cause);
    error = std::make_exception_ptr(RenewalError(cause));
  }
  state.error = std::move(error);
  if (state.error) {
    state.fetch_at = now + std::clamp((state.usable_until - now) / 4, kMinSecondsBetweenFailures,
                                      kMaxSecondsBetweenFailures);
    return;
  }
  log_at(LogLevel::kDebug, "now using {}", cause);
  state.has_had_some = !fresh->anonymous();
  state.fetched_at = now;
  const double lifetime = std::max(fresh->lifetime, kMinLifetimeSeconds);
  state.usable_until = now + lifetime - std::min(lifetime / 10, kTravelSeconds);
  state.fetch_at =
      now + (fresh->anonymous() ? std::min(lifetime / 2, kSecondsBetweenEmptySearches)
                                : lifetime - std::min(lifetime / 2, kRefreshAheadSeconds));
  state.current = std::move(fresh);
}

Identity::Identity(Credentials fixed) : first_(std::make_shared<Credentials>(std::move(fixed))) {}

Identity::Identity(std::shared_ptr<Cache> cache, bool anonymous_first)
    : first_(std::make_shared<Credentials>(Credentials{.origin = "no credentials"})),
      cache_(std::move(cache)),
      uses_first_(anonymous_first) {}

std::shared_ptr<const Credentials> Identity::get(bool for_reading) {
  return !cache_ || (uses_first_ && for_reading) ? first_ : cache_->get();
}

bool Identity::on_refused(const Credentials& used, bool expired) {
  if (cache_ && &used == first_.get()) {
    uses_first_ = false;
    return true;
  }
  if (cache_ && used.anonymous()) return cache_->discard(used);
  if (cache_ && expired) cache_->discard(used);
  return expired;
}

}  // namespace headrace::credentials
