#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace headrace::remote {

/// Objects that are made once for each name and then shared. Thread-safe.
template <typename T>
class Registry {
 public:
  template <typename Make>
  std::shared_ptr<T> find_or_make(const std::string& name, Make&& make) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<T>& entry = entries_[name];
    if (!entry) entry = make();
    return entry;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<T>> entries_;
};

}  // namespace headrace::remote
