#include "tensor/load/job.h"

#include "base/error.h"
#include "base/parallel.h"

namespace headrace::loading {

Job::Job(const IoContext& io)
    : io_{stop_.get_token(), io.counters}, forward_stop_(io.stop, [this] {
        fail(std::make_exception_ptr(Error(ErrorKind::kCancelled, "interrupted")));
      }) {}

std::exception_ptr Job::fail(std::exception_ptr error) noexcept {
  update([&] {
    if (!error_) error_ = error;
    error = error_;
  });
  stop_.request_stop();
  return error;
}

void Job::spawn(std::function<void()> body) {
  threads_.push_back(start_thread([this, body = std::move(body)](const std::stop_token& /*own*/) {
    try {
      body();
    } catch (...) {
      fail(std::current_exception());
    }
  }));
}

void Job::end() {
  stop_.request_stop();
  threads_.clear();
}

}  // namespace headrace::loading
