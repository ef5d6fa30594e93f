#include "store/credentials/credentials.h"

#include <algorithm>
#include <ctime>

#include "store/store_threads.h"

namespace headrace::credentials {
namespace {

constexpr double kRefreshAheadSeconds = 300;
/// Time for a signed request to reach the store.
constexpr double kTravelSeconds = 10;
/// Credentials that look expired on arrival still get a chance: the clock may be wrong.
constexpr double kMinLifetimeSeconds = 1;
constexpr double kSecondsBetweenFailures = 1;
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

void Cache::discard(const Credentials& refused) {
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  if (state.current.get() != &refused) return;
  state.current.reset();
  state.fetch_at = state.usable_until = 0;
}

void Cache::fetch() {
  std::shared_ptr<const Credentials> fresh;
  std::exception_ptr error;
  try {
    fresh = std::make_shared<Credentials>(source_());
  } catch (...) {
    error = std::current_exception();
  }
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  const double now = boot_seconds();
  state.fetching = false;
  state.error = std::move(error);
  if (!fresh) {
    state.fetch_at = now + kSecondsBetweenFailures;
    return;
  }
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
  if (cache_ && expired && !used.anonymous()) cache_->discard(used);
  return expired;
}

}  // namespace headrace::credentials
