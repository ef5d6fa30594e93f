#include <algorithm>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/parallel.h"
#include "image/pipeline/feed.h"
#include "image/pipeline/fetch_sample.h"

namespace headrace::image {
namespace {

/// Keeps a window of rows requested but not yet decoded. The window widens whenever it was full
/// and still left a decoder idle, until it covers the store's slowest replies. Arrived rows count
/// too, so the requests in flight settle at the decoders' rate times the latency.
class SampleFeed final : public Feed {
 public:
  SampleFeed(const Sampling& sampling, const SamplerOrder* sampler, FeedContext context)
      : sampling_(sampling),
        sampler_(sampler),
        context_(std::move(context)),
        held_(max_window()),
        thread_(start_thread([this](const std::stop_token& /*own*/) { run(); })) {}

  ~SampleFeed() override {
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
    // A stand-in must be one that the weights or the sampler allow.
    const uint64_t position = draw % context_.share.length;
    const uint64_t index =
        sampling_.is_plain() ? position : sampling_.draw(context_.share, sampler_, position).index;
    const auto promise = std::make_shared<std::promise<Sample>>();
    fetch_sample(sampling_.collection().find(index),
                 {.row = bad.row, .index = index, .visit = bad.visit}, context_,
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
      const auto [index, visit] =
          sampling_.draw(share, sampler_, share.position(row) % share.length);
      const Collection::Member member = sampling_.collection().find(index);
      const uint64_t guess = arrived_ == 0 ? kFirstGuess : arrived_bytes_ / arrived_;
      const uint64_t bytes = footprint(stored_size(member).value_or(guess));
      held_[row % held_.size()] = {bytes, true};
      held_bytes_ += bytes;
      ++held_rows_;
      note_peak(context_.peak_in_flight, ++in_flight_);
      lock.unlock();
      fetch_sample(member, {.row = row, .index = index, .visit = visit}, context_,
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
      remote = sampling_.collection().datasets().front()->object(0).store->capabilities().remote;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a bad URL fails in its own row.
    }
    return std::min<size_t>(std::max(remote ? 128 : 32, 4 * context_.options.threads),
                            max_window());
  }

  static constexpr uint64_t kFirstGuess = 256 * kKiB;

  const Sampling& sampling_;
  const SamplerOrder* const sampler_;
  const FeedContext context_;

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
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Feed> make_sample_feed(const Sampling& sampling, const SamplerOrder* sampler,
                                       FeedContext context) {
  return std::make_unique<SampleFeed>(sampling, sampler, std::move(context));
}

}  // namespace headrace::image
