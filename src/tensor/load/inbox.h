#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stop_token>
#include <vector>

namespace headrace::loading {

/// Work that waits for a thread, first in, first out.
template <typename Item>
class Inbox {
 public:
  void push(Item item) {
    {
      const std::lock_guard lock(mutex_);
      items_.push_back(std::move(item));
    }
    filled_.notify_one();
  }

  /// Waits for an item, and takes up to `most`. Gives none once `stop` is requested.
  std::vector<Item> take(size_t most, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    filled_.wait(lock, stop, [&] { return !items_.empty(); });
    std::vector<Item> taken;
    for (; !stop.stop_requested() && !items_.empty() && taken.size() < most; items_.pop_front()) {
      taken.push_back(std::move(items_.front()));
    }
    return taken;
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any filled_;
  std::deque<Item> items_;
};

}  // namespace headrace::loading
