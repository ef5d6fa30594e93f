#include "tensor/load/job.h"

#include "base/error.h"
#include "base/units.h"

namespace headrace::loading {

class Job::Sink final : public ReadSink {
 public:
  Sink(Job& job, const Store& store, Range range, std::unique_ptr<Receiver> receiver)
      : job_(job), store_(store), rest_(range), receiver_(std::move(receiver)) {}

  void begin(const ObjectInfo& object, uint64_t length) override {
    if (length == rest_.size()) return;
    headrace::fail(ErrorKind::kInvalidData, "{}: has {} bytes but {} are needed; is it cut off?",
                   store_.url(object.key), format_count(object.size),
                   format_count(offset_of(rest_.end)));
  }

  MutableBytes next_destination() override {
    const MutableBytes run = receiver_->destination(rest_.begin);
    return run.first(std::min(run.size(), rest_.size()));
  }

  void write(Bytes bytes) override {
    receiver_->write(rest_.begin, bytes);
    rest_.begin += bytes.size();
  }

  void finish(std::exception_ptr error) noexcept override {
    Job& job = job_;
    delete this;
    if (error) job.fail(std::move(error));
    job.update([&] { --job.reads_in_flight_; });
  }

 private:
  Job& job_;
  const Store& store_;
  Range rest_;
  std::unique_ptr<Receiver> receiver_;
};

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

void Job::start_read(const Checkpoint& checkpoint, Range range, std::unique_ptr<Receiver> receiver,
                     int limit) {
  Store& store = *checkpoint.location.store;
  const ObjectInfo& object = checkpoint.index.objects.at(object_of(range.begin));
  ReadRequest request{object.key, offset_of(range.begin), range.size(), object.version};
  auto sink = std::make_unique<Sink>(*this, store, range, std::move(receiver));
  {
    const auto lock = wait([&] { return reads_in_flight_ < limit; });
    ++reads_in_flight_;
  }
  store.read(std::move(request), *sink.release(), io_);
}

void Job::drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return reads_in_flight_ == 0; });
}

}  // namespace headrace::loading
