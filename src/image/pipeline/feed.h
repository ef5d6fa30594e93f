#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "image/buffer_pool.h"
#include "image/pipeline/block_plan.h"
#include "store/cache/cache.h"

namespace headrace::image {

/// The encoded image of one row of an epoch, or why there is none.
struct Sample {
  uint64_t row = 0;
  uint64_t index = 0;
  uint64_t visit = 0;  ///< As in `Draw`.
  Bytes bytes;
  Fields fields;
  std::shared_ptr<const void> owner;
  std::exception_ptr error;
};

struct FeedContext {
  EpochShare share;
  const LoaderOptions& options;
  uint64_t memory_budget;  ///< For encoded images.
  const BufferPool& pool;
  Cache* cache;  ///< Or null.
  IoContext io;
  std::atomic<uint64_t>& peak_in_flight;
  /// Takes each row once, in any order and from any thread.
  std::function<void(Sample)> deliver;
};

/// Reads the rows of one epoch ahead of the decoders, from its construction until `io.stop`. That
/// must be requested before it is destroyed. Thread-safe.
class Feed {
 public:
  virtual ~Feed() = default;

  /// A delivered row has been decoded, which makes room for more.
  virtual void release(uint64_t row) = 0;
  /// A decoder has found nothing to do.
  virtual void starved() {}
  /// Another sample for the row of `bad`, chosen by the random number `draw`. May block.
  virtual Sample substitute(const Sample& bad, uint64_t draw) = 0;
};

/// One request for each sample, in any order. `sampler` is the epoch's, or null.
std::unique_ptr<Feed> make_sample_feed(const Sampling& sampling, const SamplerOrder* sampler,
                                       FeedContext context);
/// One request for each block, as `BlockPlan` says.
std::unique_ptr<Feed> make_shard_feed(const ShardDataset& dataset, const BlockLayout& layout,
                                      std::span<const Stage> earlier, FeedContext context);

/// Raises `peak` to `value`. Calls must not overlap.
inline void note_peak(std::atomic<uint64_t>& peak, uint64_t value) {
  if (value > peak) peak = value;
}

}  // namespace headrace::image
