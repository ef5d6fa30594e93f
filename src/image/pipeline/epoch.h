#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "image/decoder.h"
#include "image/pipeline/feed.h"

namespace headrace::image {

/// What a loader's epochs share.
struct Workspace {
  /// `options.threads` must be positive. `cache` may be null.
  Workspace(std::shared_ptr<const Sampling> sampling, std::shared_ptr<Cache> cache,
            const LoaderOptions& options);

  const std::shared_ptr<const Sampling> sampling;
  const std::shared_ptr<Cache> cache;
  const LoaderOptions options;
  const uint64_t batch_bytes;
  const uint64_t open_batches;  ///< How many may be in the making or waiting for the consumer.
  const uint64_t encoded_budget;
  const BufferPool batch_pool;
  const BufferPool encoded_pool;
  std::deque<Decoder> decoders;

  IoCounters io;
  std::atomic<uint64_t> peak_in_flight = 0;
  std::atomic<double> decode_seconds = 0;
  std::atomic<double> fetch_wait_seconds = 0;
  std::atomic<double> consumer_wait_seconds = 0;
};

struct FinishedBatch {
  Batch batch;
  std::vector<std::string> replacements;  ///< Why each replaced row was.
  std::exception_ptr error;               ///< That of the first row that failed.
};

/// The running pipeline of one epoch. A feed delivers encoded rows as they arrive, and each
/// decoding thread takes the earliest that belongs to an open batch.
class Epoch {
 public:
  using MakeFeed = std::function<std::unique_ptr<Feed>(FeedContext)>;

  Epoch(Workspace& workspace, const EpochShare& share, const MakeFeed& make_feed);
  ~Epoch();

  const EpochShare& share() const { return share_; }
  uint64_t rows_taken() const;
  /// Whether the next batch is finished. Waits no longer than `seconds`, or than until `stop`.
  bool wait(double seconds, const std::stop_token& stop);
  /// The next batch, which must be finished.
  FinishedBatch take();

 private:
  struct OpenBatch {
    FinishedBatch result;
    size_t rows_left = 0;
    uint64_t failed_row = UINT64_MAX;
  };

  /// Tells the feed and the threads to end.
  void halt();
  Batch empty_batch() const;
  void open_batch(Batch batch);
  void deliver(Sample sample);
  void work(Decoder& decoder);
  std::optional<Sample> claim(std::unique_lock<std::mutex>& lock);
  void describe_row(Sample& sample, Batch& batch) const;
  std::string decode_or_replace(Decoder& decoder, Sample& sample, const BatchRow& output);

  Workspace& workspace_;
  const EpochShare share_;
  const uint64_t batch_size_;
  std::stop_source stop_;

  std::mutex mutex_;
  std::condition_variable work_ready_;
  std::condition_variable_any batch_ready_;
  std::vector<Sample> arrived_;  ///< A heap with the earliest row on top.
  std::deque<OpenBatch> open_;
  uint64_t batches_taken_ = 0;
  uint64_t rows_opened_ = 0;
  uint64_t rows_claimed_ = 0;

  std::unique_ptr<Feed> feed_;
  std::vector<std::jthread> workers_;
};

}  // namespace headrace::image
