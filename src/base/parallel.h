#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>
#include <thread>

namespace headrace {

/// The number of cores that this process may run on.
int available_cores();

/// Starts a thread that reads the caller's `Environment::current`. Throws kUnavailable if the
/// system has no thread to give.
std::jthread start_thread(std::function<void(std::stop_token)> body);

/// Calls `body(i)` for every i below `count`, on up to `threads` threads, the caller's among them.
/// After a failure no new call starts; the first exception is thrown once the rest have returned.
void parallel_for(size_t count, int threads, const std::function<void(size_t)>& body);

/// Sleeps, but throws kCancelled as soon as `stop` is requested.
void sleep_for(double seconds, const std::stop_token& stop);

/// Seconds on the monotonic clock, which all processes of one machine share.
double monotonic_seconds();

}  // namespace headrace
