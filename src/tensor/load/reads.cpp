#include "tensor/load/reads.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/units.h"

namespace headrace::loading {

class Reads::Sink final : public ReadSink {
 public:
  Sink(Reads& reads, Range range, const Routes& routes)
      : reads_(reads),
        range_(range),
        next_(range.begin),
        delivery_(range, routes),
        meter_(reads.checks_, range) {}

  void begin(const ObjectInfo& object, uint64_t length) override {
    answered_ = monotonic_seconds();
    if (length == range_.size()) return;
    fail(ErrorKind::kInvalidData, "{}: has {} bytes but {} are needed; is it cut off?",
         reads_.checkpoint_.location.store->url(object.key), format_count(object.size),
         format_count(offset_of(range_.end)));
  }

  size_t room(size_t wanted, const Wake& wake) override {
    return std::min(wanted, delivery_.room(next_, &wake));
  }

  MutableBytes next_destination() override {
    const MutableBytes run = delivery_.destination(next_);
    return run.first(std::min(run.size(), range_.end - next_));
  }

  void write(Bytes bytes) override {
    // First, since `bytes` may lie in a block that is reused once it has been delivered.
    meter_.add(next_, bytes);
    delivery_.write(next_, bytes);
    next_ += bytes.size();
  }

  void finish(std::exception_ptr error) noexcept override {
    Reads& reads = reads_;
    const uint64_t size = range_.size();
    const double latency = answered_ - asked_;
    const double seconds = monotonic_seconds() - answered_;
    delete this;
    if (error) reads.job_.fail(std::move(error));
    reads.job_.update([&] {
      reads.pace_.observe(size, seconds, latency);
      --reads.requests_;
      reads.bytes_ -= size;
    });
  }

 private:
  Reads& reads_;
  const Range range_;
  Address next_;
  Delivery delivery_;
  Checks::Meter meter_;
  const double asked_ = monotonic_seconds();
  double answered_ = asked_;
};

void Reads::start(Range range, const Routes& routes) {
  const ObjectInfo& object = checkpoint_.index.objects.at(object_of(range.begin));
  ReadRequest request{object.key, offset_of(range.begin), range.size(), object.version,
                      checks_.enabled()};
  std::unique_lock lock = job_.wait([&] {
    return requests_ == 0 || (requests_ < pace_.limit() && bytes_ + range.size() <= most_bytes_);
  });
  auto sink = std::make_unique<Sink>(*this, range, routes);
  ++requests_;
  peak_bytes_ = std::max(peak_bytes_, bytes_ += range.size());
  lock.unlock();
  checkpoint_.location.store->read(std::move(request), *sink.release(), job_.io());
}

void Reads::drain() {
  job_.outwait([&] { return requests_ == 0; });
}

}  // namespace headrace::loading
