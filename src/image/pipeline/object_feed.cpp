#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <future>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/units.h"
#include "image/pipeline/feed.h"
#include "image/sources/objects.h"

namespace headrace::image {
namespace {

/// Receives one object into a pooled buffer, and deletes itself.
class ImageSink final : public ReadSink {
 public:
  using Done = std::function<void(Sample)>;

  /// Every outcome arrives at `done`.
  static void start(const ObjectDataset& dataset, Sample sample, const FeedContext& context,
                    Done done) {
    auto* sink = new ImageSink(dataset, std::move(sample), context.pool, std::move(done));
    try {
      Location location = dataset.object(sink->sample_.index);
      sink->store_ = location.store;
      location.store->read({std::move(location.key)}, *sink, context.io);
    } catch (...) {
      sink->finish(std::current_exception());
    }
  }

  void begin(const ObjectInfo& object, uint64_t length) override {
    if (length > kMaxImageBytes) {
      fail(ErrorKind::kInvalidData, "{}: {} is past the limit of {} for an image",
           store_->url(object.key), format_bytes(length), format_bytes(kMaxImageBytes));
    }
    if (const uint64_t listed = dataset_.listed_size(sample_.index).value_or(length);
        listed != length) {
      fail(ErrorKind::kChanged, "{}: has {} bytes but was listed with {}; list the dataset again",
           store_->url(object.key), format_count(length), format_count(listed));
    }
    std::shared_ptr<Buffer> buffer = pool_.take_at_least(length);
    sample_.bytes = rest_ = buffer->bytes().first(length);
    sample_.owner = std::move(buffer);
  }

  MutableBytes next_destination() override { return rest_; }

  void write(Bytes bytes) override {
    if (bytes.data() != rest_.data()) std::memcpy(rest_.data(), bytes.data(), bytes.size());
    rest_ = rest_.subspan(bytes.size());
  }

  void finish(std::exception_ptr error) noexcept override {
    const std::unique_ptr<ImageSink> self(this);
    sample_.error = std::move(error);
    done_(std::move(sample_));
  }

 private:
  ImageSink(const ObjectDataset& dataset, Sample sample, const BufferPool& pool, Done done)
      : dataset_(dataset), pool_(pool), sample_(std::move(sample)), done_(std::move(done)) {}

  const ObjectDataset& dataset_;
  const BufferPool& pool_;
  std::shared_ptr<Store> store_;
  Sample sample_;
  MutableBytes rest_;
  Done done_;
};

/// Keeps a window of rows requested but not yet decoded. The window widens whenever it was full
/// and still left a decoder idle, until it covers the store's slowest replies. Arrived rows count
/// too, so the requests in flight settle at the decoders' rate times the latency.
class ObjectFeed final : public Feed {
 public:
  ObjectFeed(const ObjectDataset& dataset, FeedContext context)
      : dataset_(dataset),
        context_(std::move(context)),
        order_(dataset.size(), context_.share.order_seed, context_.share.shuffle),
        held_(max_window()),
        thread_([this] { run(); }) {}

  ~ObjectFeed() override {
    thread_.join();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return in_flight_ == 0; });
  }

  void release(uint64_t row) override {
    const std::lock_guard lock(mutex_);
    held_bytes_ -= held_[row % held_.size()].bytes;
    held_[row % held_.size()] = {};
    --held_rows_;
    wake_if_worthwhile();
  }

  void starved() override {
    const std::lock_guard lock(mutex_);
    if (held_rows_ + refill() < window_ || arrived_ == 0) return;
    window_ = std::min(window_ + window_ / 4, held_.size());
    wake_if_worthwhile();
  }

  Sample substitute(const Sample& bad, uint64_t draw) override {
    const auto promise = std::make_shared<std::promise<Sample>>();
    ImageSink::start(dataset_, {.row = bad.row, .index = draw % dataset_.size()}, context_,
                     [promise](Sample sample) { promise->set_value(std::move(sample)); });
    return promise->get_future().get();
  }

 private:
  /// What a requested row counts against the budget: a guess, until it has arrived.
  struct Held {
    uint64_t bytes = 0;
    bool used = false;
  };

  size_t max_window() const {
    return std::max<size_t>(8 * context_.options.max_in_flight, 4 * context_.options.threads);
  }

  /// Rows are requested in bursts, which saves waking threads for each.
  size_t refill() const { return std::clamp<size_t>(window_ / 4, 1, 16); }

  /// Pooled buffers average half as much again as their content.
  static uint64_t footprint(uint64_t bytes) { return bytes + bytes / 2; }

  bool has_room(size_t rows) const {
    return held_rows_ + rows <= window_ &&
           (held_rows_ == 0 || held_bytes_ < context_.memory_budget) &&
           in_flight_ < static_cast<size_t>(context_.options.max_in_flight) &&
           !held_[next_row_ % held_.size()].used;
  }

  void wake_if_worthwhile() {
    if (has_room(refill())) changed_.notify_all();
  }

  void run() {
    const EpochShare& share = context_.share;
    std::unique_lock lock(mutex_);
    while (next_row_ < share.rows) {
      if (!has_room(1))
        changed_.wait(lock, context_.io.stop, [this] { return has_room(refill()); });
      if (context_.io.stop.stop_requested()) return;
      const uint64_t row = next_row_++;
      const uint64_t index = order_(share.position(row) % dataset_.size());
      const uint64_t guess = arrived_ == 0 ? kFirstGuess : arrived_bytes_ / arrived_;
      const uint64_t bytes = footprint(dataset_.listed_size(index).value_or(guess));
      held_[row % held_.size()] = {bytes, true};
      held_bytes_ += bytes;
      ++held_rows_;
      note_peak(context_.peak_in_flight, ++in_flight_);
      lock.unlock();
      ImageSink::start(dataset_, {.row = row, .index = index}, context_,
                       [this](Sample sample) { arrive(std::move(sample)); });
      lock.lock();
    }
  }

  void arrive(Sample sample) {
    {
      const std::lock_guard lock(mutex_);
      uint64_t& held = held_[sample.row % held_.size()].bytes;
      held_bytes_ += footprint(sample.bytes.size()) - held;
      held = footprint(sample.bytes.size());
      arrived_bytes_ += sample.bytes.size();
      ++arrived_;
    }
    context_.deliver(std::move(sample));
    const std::lock_guard lock(mutex_);
    --in_flight_;
    if (has_room(refill()) || (in_flight_ == 0 && context_.io.stop.stop_requested())) {
      changed_.notify_all();
    }
  }

  size_t first_window() const {
    bool remote = true;
    try {
      remote = dataset_.object(0).store->capabilities().remote;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a bad URL fails in its own row.
    }
    return std::min<size_t>(std::max(remote ? 128 : 32, 4 * context_.options.threads),
                            max_window());
  }

  static constexpr uint64_t kFirstGuess = 256 * kKiB;

  const ObjectDataset& dataset_;
  const FeedContext context_;
  const Permutation order_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Held> held_;  ///< A ring over the rows.
  size_t window_ = first_window();
  uint64_t next_row_ = 0;
  size_t held_rows_ = 0;
  uint64_t held_bytes_ = 0;
  size_t in_flight_ = 0;
  uint64_t arrived_ = 0;
  uint64_t arrived_bytes_ = 0;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Feed> make_feed(const ObjectDataset& dataset, FeedContext context) {
  return std::make_unique<ObjectFeed>(dataset, std::move(context));
}

}  // namespace headrace::image
