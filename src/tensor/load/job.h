#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "store/store.h"

namespace headrace::loading {

/// What the threads of one load share: a lock, a way to wait, and the first failure, which cancels
/// the reads and ends every wait.
class Job {
 public:
  explicit Job(const IoContext& io);

  /// For the job's reads. Its `stop` is requested on a failure, and by `end`.
  const IoContext& io() const { return io_; }
  /// Returns the first failure, which may be an earlier one.
  std::exception_ptr fail(std::exception_ptr error) noexcept;
  void throw_if_failed() {
    wait([] { return true; });
  }

  /// Runs `body` on a thread of its own; what it throws fails the job.
  void spawn(std::function<void()> body);
  /// Stops those threads and waits for them.
  void end();

  /// Runs `change` under the lock and wakes those who wait.
  template <typename Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  /// Returns, holding the lock, once `ready` is true; throws the job's failure instead.
  template <typename Ready>
  std::unique_lock<std::mutex> wait(const Ready& ready) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return error_ || ready(); });
    if (error_) std::rethrow_exception(error_);
    return lock;
  }

  /// As `wait`, but goes on waiting after a failure.
  template <typename Ready>
  void outwait(const Ready& ready) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, ready);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::exception_ptr error_;
  std::stop_source stop_;
  const IoContext io_;
  const std::stop_callback<std::function<void()>> forward_stop_;
  std::vector<std::jthread> threads_;
};

}  // namespace headrace::loading
