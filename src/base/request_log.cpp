#include "base/request_log.h"

#include <utility>

#include "base/parallel.h"
#include "base/per_process.h"

namespace headrace {

void RequestLog::start() {
  const std::lock_guard lock(mutex_);
  records_.clear();
  started_at_ = monotonic_seconds();
  recording_ = true;
}

void RequestLog::add(const RequestRecord& record) {
  if (!recording_) return;
  const std::lock_guard lock(mutex_);
  if (record.start >= started_at_ && records_.size() < kCapacity) records_.push_back(record);
}

std::vector<RequestRecord> RequestLog::take() {
  const std::lock_guard lock(mutex_);
  recording_ = false;
  return std::exchange(records_, {});
}

RequestLog& client_request_log() {
  static const PerProcess<RequestLog> log;
  return *log;
}

}  // namespace headrace
