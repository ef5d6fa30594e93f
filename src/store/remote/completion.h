#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>

namespace headrace::remote {

/// Lets one thread wait for an outcome from another. It may be destroyed as soon as `wait` ends.
class Completion {
 public:
  void signal(std::exception_ptr error) {
    const std::lock_guard lock(mutex_);
    error_ = std::move(error);
    done_ = true;
    changed_.notify_one();
  }

  /// Throws the error, if there was one.
  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return done_; });
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool done_ = false;
  std::exception_ptr error_;
};

}  // namespace headrace::remote
