#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/random.h"
#include "serve/refusal.h"

namespace headrace::serve {

inline Refusal no_such_upload() {
  return {404, "NoSuchUpload", "the upload was never started, or was completed or aborted"};
}

/// Uploads that span several requests, by ID. Thread-safe.
template <typename Upload>
class Registry {
 public:
  using Uploads = std::map<std::string, std::shared_ptr<Upload>, std::less<>>;

  std::string add(std::shared_ptr<Upload> upload) {
    const std::lock_guard lock(mutex_);
    return uploads_.emplace(random_token(), std::move(upload)).first->first;
  }

  std::shared_ptr<Upload> at(std::string_view id) const {
    const std::lock_guard lock(mutex_);
    const auto found = uploads_.find(id);
    if (found == uploads_.end()) throw no_such_upload();
    return found->second;
  }

  void remove(std::string_view id) {
    const std::lock_guard lock(mutex_);
    uploads_.erase(std::string(id));
  }

  /// Removes a finished upload later, so that a client that lost the last reply can ask again.
  void retire(std::string_view id) {
    constexpr size_t kKept = 4096;
    const std::lock_guard lock(mutex_);
    retired_.emplace_back(id);
    if (retired_.size() <= kKept) return;
    uploads_.erase(retired_.front());
    retired_.pop_front();
  }

  Uploads all() const {
    const std::lock_guard lock(mutex_);
    return uploads_;
  }

 private:
  mutable std::mutex mutex_;
  Uploads uploads_;
  std::deque<std::string> retired_;
};

}  // namespace headrace::serve
