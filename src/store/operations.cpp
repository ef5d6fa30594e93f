#include "store/operations.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <functional>
#include <iterator>
#include <mutex>

#include "base/error.h"
#include "base/units.h"
#include "store/write_object.h"

namespace headrace {
namespace {

constexpr size_t kMaxReadsInFlight = 64;
constexpr uint64_t kRangeBytes = 8 * kMiB;

/// Says where a read's bytes go, once their number is known.
using Placement = std::function<MutableBytes(const ObjectInfo& object, uint64_t length)>;

/// Reads into memory, a bounded number at a time. The first failure cancels the rest.
class ReadGroup {
 public:
  ReadGroup(Store& store, const IoContext& io)
      : store_(store),
        io_{stop_.get_token(), io.counters},
        forward_stop_(io.stop, [this] { stop_.request_stop(); }) {}
  ~ReadGroup() {
    stop_.request_stop();
    wait_until_at_most(0);
  }

  void start(ReadRequest request, Placement place) {
    wait_until_at_most(kMaxReadsInFlight - 1);
    if (failed()) finish();
    auto sink = std::make_unique<Sink>(*this, std::move(place));
    {
      const std::lock_guard lock(mutex_);
      ++in_flight_;
    }
    store_.read(std::move(request), *sink.release(), io_);
  }

  void finish() {
    wait_until_at_most(0);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  class Sink final : public ReadSink {
   public:
    Sink(ReadGroup& group, Placement place) : group_(group), place_(std::move(place)) {}

    void begin(const ObjectInfo& object, uint64_t length) override {
      rest_ = place_(object, length);
    }
    MutableBytes next_destination() override { return rest_; }
    void write(Bytes bytes) override {
      if (bytes.data() != rest_.data()) std::memcpy(rest_.data(), bytes.data(), bytes.size());
      rest_ = rest_.subspan(bytes.size());
    }
    void finish(std::exception_ptr error) noexcept override {
      ReadGroup& group = group_;
      delete this;
      group.record(std::move(error));
    }

   private:
    ReadGroup& group_;
    Placement place_;
    MutableBytes rest_;
  };

  void record(std::exception_ptr error) {
    std::unique_lock lock(mutex_);
    if (error && !error_) {
      error_ = std::move(error);
      lock.unlock();
      stop_.request_stop();
      lock.lock();
    }
    --in_flight_;
    changed_.notify_one();
  }

  bool failed() {
    const std::lock_guard lock(mutex_);
    return error_ != nullptr;
  }

  void wait_until_at_most(size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return in_flight_ <= count; });
  }

  Store& store_;
  std::stop_source stop_;
  const IoContext io_;
  const std::stop_callback<std::function<void()>> forward_stop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t in_flight_ = 0;
  std::exception_ptr error_;
};

}  // namespace

ReadResult read_bytes(Store& store, ReadRequest request, uint64_t max_bytes, const IoContext& io) {
  return std::move(read_many(store, {std::move(request)}, max_bytes, io).front());
}

std::vector<ReadResult> read_many(Store& store, std::vector<ReadRequest> requests,
                                  uint64_t max_bytes_each, const IoContext& io) {
  std::vector<ReadResult> results(requests.size());
  ReadGroup group(store, io);
  for (size_t i = 0; i < requests.size(); ++i) {
    group.start(std::move(requests[i]), [&, i](const ObjectInfo& object, uint64_t length) {
      if (length > max_bytes_each) {
        fail(ErrorKind::kInvalidData, "{}: {} is past the limit of {}; is this the right file?",
             store.url(object.key), format_bytes(length), format_bytes(max_bytes_each));
      }
      results[i].object = object;
      results[i].bytes.resize(length);
      return std::as_writable_bytes(std::span(results[i].bytes));
    });
  }
  group.finish();
  return results;
}

void read_into(Store& store, const ObjectInfo& object, uint64_t offset, MutableBytes destination,
               const IoContext& io) {
  const uint64_t range_bytes = store.capabilities().ranges ? kRangeBytes : destination.size();
  const uint64_t end = offset + destination.size();
  ReadGroup group(store, io);
  while (!destination.empty()) {
    const MutableBytes range = destination.first(std::min(range_bytes, destination.size()));
    group.start({object.key, offset, range.size(), object.version},
                [&store, range, end](const ObjectInfo& found, uint64_t length) {
                  if (length == range.size()) return range;
                  fail(ErrorKind::kInvalidData,
                       "{}: has {} bytes but {} are needed; is it cut off?", store.url(found.key),
                       format_count(found.size), format_count(end));
                });
    offset += range.size();
    destination = destination.subspan(range.size());
  }
  group.finish();
}

ListPage list_all(Store& store, ListRequest request, const IoContext& io) {
  ListPage all;
  do {
    ListPage page = store.list(request, io);
    std::move(page.objects.begin(), page.objects.end(), std::back_inserter(all.objects));
    std::move(page.folders.begin(), page.folders.end(), std::back_inserter(all.folders));
    request.page_token = std::move(page.next_page_token);
  } while (!request.page_token.empty());
  return all;
}

ObjectInfo write_bytes(Store& store, const std::string& key, Bytes bytes,
                       const WriteOptions& options, const IoContext& io) {
  WriteOptions sized = options;
  sized.size_hint = bytes.size();
  return write_object(store, key, sized, io,
                      [&](ObjectWriter& writer) { writer.append(bytes, nullptr); });
}

}  // namespace headrace
