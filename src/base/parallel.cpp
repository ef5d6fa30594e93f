#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/environment.h"
#include "base/error.h"

namespace headrace {

int available_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::jthread start_thread(std::function<void(std::stop_token)> body) try {
  return std::jthread(
      [environment = Environment::current(), body = std::move(body)](std::stop_token stop) {
        const EnvironmentScope scope(environment);
        body(std::move(stop));
      });
} catch (const std::system_error& error) {
  fail(ErrorKind::kUnavailable,
       "cannot start a thread ({}); raise the limit on processes (ulimit -u, or the container's "
       "pids.max) or on memory",
       error.what());
}

void parallel_for(size_t count, int threads, const std::function<void(size_t)>& body) {
  std::atomic<size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto work = [&] {
    for (size_t i = 0; !failed && (i = next++) < count;) {
      try {
        body(i);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < std::min<size_t>(count, std::max(threads, 1)); ++i) {
      try {
        helpers.push_back(start_thread([&](const std::stop_token&) { work(); }));
      } catch (const Error&) {
        break;  // Those that did start do all the work.
      }
    }
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

void sleep_for(double seconds, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                         [] { return false; });
  throw_if_stopped(stop);
}

double monotonic_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace headrace
