#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "tensor/checkpoint.h"
#include "tensor/footprint.h"

namespace headrace::loading {

/// Takes the bytes of one read, in rising order.
class Receiver {
 public:
  virtual ~Receiver() = default;

  /// Where the bytes from `address` on belong, if that is one run of memory.
  virtual MutableBytes destination(Address address) = 0;
  virtual void write(Address address, Bytes bytes) = 0;
};

/// What the threads of one load share: a lock, a way to wait, and the first failure, which cancels
/// the reads and ends every wait.
class Job {
 public:
  explicit Job(const IoContext& io);

  /// For the job's reads.
  const IoContext& io() const { return io_; }
  /// Returns the first failure, which may be an earlier one.
  std::exception_ptr fail(std::exception_ptr error) noexcept;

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

  /// Reads `range` of the checkpoint into `receiver`, once fewer than `limit` reads are in flight.
  void start_read(const Checkpoint& checkpoint, Range range, std::unique_ptr<Receiver> receiver,
                  int limit);
  /// Waits for the reads in flight, after a failure too.
  void drain();

 private:
  class Sink;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::exception_ptr error_;
  int reads_in_flight_ = 0;
  std::stop_source stop_;
  const IoContext io_;
  const std::stop_callback<std::function<void()>> forward_stop_;
};

}  // namespace headrace::loading
