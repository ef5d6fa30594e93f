#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace headrace::remote {

/// Objects that are made once for each name and then shared. It keeps the `Capacity` that were used
/// last; the others live for as long as their users do. Thread-safe.
template <typename T, size_t Capacity>
class Registry {
 public:
  template <typename Make>
  std::shared_ptr<T> find_or_make(const std::string& name, Make&& make) {
    const std::lock_guard lock(mutex_);
    if (const auto found = by_name_.find(name); found != by_name_.end()) {
      newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    } else {
      newest_first_.push_front({name, make()});
      by_name_.emplace(newest_first_.front().name, newest_first_.begin());
      if (newest_first_.size() > Capacity) {
        by_name_.erase(newest_first_.back().name);
        newest_first_.pop_back();
      }
    }
    return newest_first_.front().value;
  }

 private:
  struct Entry {
    std::string name;
    std::shared_ptr<T> value;
  };

  std::mutex mutex_;
  std::list<Entry> newest_first_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> by_name_;
};

}  // namespace headrace::remote
