#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/parallel.h"
#include "image/pipeline/block_plan.h"
#include "image/pipeline/feed.h"

namespace headrace::image {
namespace {

/// What the samples of one block share: all of them, or those that were wanted.
struct LoadedBlock {
  BlockData data;
  std::vector<uint64_t> indices;  ///< Of each of `data.images`.
};

/// Copies some samples, so that the rest of their block can be freed.
LoadedBlock pick_samples(const Block& block, BlockData whole,
                         const std::vector<BlockPlan::Placed>& samples, const BufferPool& pool) {
  uint64_t bytes = 0;
  for (const auto& sample : samples) bytes += whole.images[sample.offset].size();
  const std::shared_ptr<Buffer> buffer = pool.take_at_least(bytes);
  LoadedBlock picked{{.owner = buffer}};
  std::byte* next = buffer->data();
  for (const auto& sample : samples) {
    const Bytes image = whole.images[sample.offset];
    picked.indices.push_back(block.first_sample + sample.offset);
    picked.data.images.emplace_back(next, image.size());
    next = std::ranges::copy(image, next).out;
    if (!whole.fields.empty()) picked.data.fields.push_back(std::move(whole.fields[sample.offset]));
  }
  return picked;
}

Sample sample_in(const std::shared_ptr<const LoadedBlock>& loaded, size_t i, uint64_t row) {
  const BlockData& data = loaded->data;
  return {.row = row,
          .index = loaded->indices[i],
          .bytes = data.images[i],
          .fields = data.fields.empty() ? Fields() : data.fields[i],
          .owner = loaded};
}

class ShardFeed final : public Feed {
 public:
  ShardFeed(const ShardDataset& dataset, const BlockLayout& layout, std::span<const Stage> earlier,
            FeedContext context)
      : dataset_(dataset),
        context_(std::move(context)),
        plan_(dataset, layout, context_.share, earlier),
        // A window that was widened unasked must still be read while the one before is decoded.
        budget_(std::max(context_.memory_budget,
                         layout.pieces_to_mix > 0 && layout.window_bytes > kLeastAhead
                             ? 2 * layout.window_bytes
                             : 0)),
        ahead_bytes_(std::max(layout.window_bytes, kLeastAhead) * 3 / 2) {
    const uint64_t first_slot = plan_.first_slot();
    const uint64_t end_slot = first_slot + context_.share.rows;
    for (const BlockPlan::Window& window : plan_.windows()) {
      // The last window also gives the row of padding.
      const bool last = &window == &plan_.windows().back();
      const uint64_t to = last ? end_slot : std::min(end_slot, window.first_slot + window.slots);
      rows_left_.push_back(to - std::min(to, std::max(first_slot, window.first_slot)));
    }
    uint64_t largest = 1;
    for (const BlockPiece& piece : plan_.pieces()) {
      if (rows_left_[piece.window] == 0) continue;
      largest = std::max(largest, piece.block->bytes);
      const bool joins = !reads_.empty() && reads_.back().front().block == piece.block &&
                         reads_.back().front().window == piece.window;
      if (!joins) reads_.emplace_back(&piece, 0);
      reads_.back() = {reads_.back().data(), &piece + 1};
    }

    const bool remote = dataset.object(0).store->capabilities().remote;
    const int threads = context_.options.threads;
    int readers = remote ? std::clamp(2 * threads, 16, 64) : std::clamp(threads / 4, 2, 16);
    // Each reader then holds a whole block, of which the window counts only a slice.
    if (plan_.is_sliced()) {
      readers = static_cast<int>(std::clamp<uint64_t>(layout.window_bytes / largest, 1, readers));
    }
    start_readers(std::min(readers, context_.options.max_in_flight));
  }

  void release(uint64_t row) override {
    const auto& windows = plan_.windows();
    const auto window = std::prev(std::ranges::upper_bound(windows, plan_.first_slot() + row, {},
                                                           &BlockPlan::Window::first_slot));
    const std::lock_guard lock(mutex_);
    if (--rows_left_[window - windows.begin()] > 0) return;
    held_bytes_ -= window->bytes;
    warm_ = true;
    room_.notify_all();
  }

  void starved() override {
    const std::lock_guard lock(mutex_);
    if (!warm_ || held_bytes_ < ahead_bytes_ || ahead_bytes_ >= budget_) return;
    ahead_bytes_ += ahead_bytes_ / 2;
    room_.notify_all();
  }

  /// Comes from the same block, so a block that could not be read has none.
  Sample substitute(const Sample& bad, uint64_t draw) override {
    if (!bad.owner) std::rethrow_exception(bad.error);
    const auto loaded = std::static_pointer_cast<const LoadedBlock>(bad.owner);
    return sample_in(loaded, draw % loaded->indices.size(), bad.row);
  }

 private:
  using BlockPiece = BlockPlan::BlockPiece;
  /// The pieces of one block in one window.
  using Read = std::span<const BlockPiece>;

  void start_readers(int count) {
    try {
      while (std::ssize(readers_) < count) {
        readers_.push_back(start_thread([this](const std::stop_token& /*own*/) { work(); }));
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      next_ = reads_.size();
      room_.notify_all();
      throw;
    }
  }

  /// A window is paid for as a whole, before its first piece is read.
  bool may_start(size_t window) const {
    return window == paid_window_ || held_bytes_ == 0 ||
           (held_bytes_ < ahead_bytes_ && held_bytes_ + plan_.windows()[window].bytes <= budget_);
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      room_.wait(lock, context_.io.stop, [this] {
        return next_ == reads_.size() || may_start(reads_[next_].front().window);
      });
      if (next_ == reads_.size() || context_.io.stop.stop_requested()) return;
      const Read read = reads_[next_++];
      const size_t window = read.front().window;
      if (std::exchange(paid_window_, window) != window) {
        held_bytes_ += plan_.windows()[window].bytes;
      }
      note_peak(context_.peak_in_flight, ++in_flight_);
      lock.unlock();
      load(read);
      lock.lock();
      --in_flight_;
    }
  }

  LoadedBlock fetch(const Block& block, const std::vector<BlockPlan::Placed>& samples) const {
    Shard shard = dataset_.shard(block.shard);
    if (context_.cache != nullptr)
      shard.location.store = context_.cache->wrap(shard.location.store);
    LoadedBlock loaded{dataset_.read(block, shard, context_.pool, context_.io)};
    if (plan_.is_sliced()) {
      return pick_samples(block, std::move(loaded.data), samples, context_.pool);
    }
    for (uint64_t i = 0; i < block.samples; ++i) loaded.indices.push_back(block.first_sample + i);
    return loaded;
  }

  void load(Read read) const {
    const Block& block = *read.front().block;
    std::vector<BlockPlan::Placed> samples;
    for (const BlockPiece& piece : read) {
      std::ranges::copy(plan_.samples_of(piece), std::back_inserter(samples));
    }
    std::shared_ptr<const LoadedBlock> loaded;
    std::exception_ptr error;
    try {
      loaded = std::make_shared<LoadedBlock>(fetch(block, samples));
    } catch (...) {
      error = std::current_exception();
    }
    const auto deliver = [&](size_t i, uint64_t slot) {
      const uint64_t row = slot - plan_.first_slot();
      if (slot < plan_.first_slot() || row >= context_.share.rows) return;
      const uint64_t offset = samples[i].offset;
      context_.deliver(
          loaded ? sample_in(loaded, plan_.is_sliced() ? i : offset, row)
                 : Sample{.row = row, .index = block.first_sample + offset, .error = error});
    };
    for (size_t i = 0; i < samples.size(); ++i) deliver(i, samples[i].slot);
    if (&read.back() == &plan_.pieces().back()) {
      deliver(0, plan_.windows().back().first_slot + plan_.windows().back().slots);
    }
  }

  static constexpr uint64_t kLeastAhead = 64 * kMiB;

  const ShardDataset& dataset_;
  const FeedContext context_;
  const BlockPlan plan_;
  const uint64_t budget_;
  std::vector<Read> reads_;

  std::mutex mutex_;
  std::condition_variable_any room_;
  std::vector<uint64_t> rows_left_;  ///< In each window, still to be decoded.
  size_t next_ = 0;
  size_t paid_window_ = SIZE_MAX;
  size_t in_flight_ = 0;
  uint64_t held_bytes_ = 0;
  /// How much to hold when the budget allows more. It grows if a decoder still has to wait.
  uint64_t ahead_bytes_;
  bool warm_ = false;  ///< Whether a window has been decoded; the first is always waited for.
  std::vector<std::jthread> readers_;
};

}  // namespace

std::unique_ptr<Feed> make_shard_feed(const ShardDataset& dataset, const BlockLayout& layout,
                                      std::span<const Stage> earlier, FeedContext context) {
  return std::make_unique<ShardFeed>(dataset, layout, earlier, std::move(context));
}

}  // namespace headrace::image
