#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/random.h"
#include "image/pipeline/feed.h"
#include "image/sources/shards.h"

namespace headrace::image {
namespace {

/// The samples [first, first + count) of a block, which is all of them unless ranks share it.
struct Piece {
  const Block* block;
  uint64_t first;
  uint64_t count;
  size_t window;
  uint64_t place;  ///< Of its first sample in the window, before the shuffle.
};

/// Pieces whose samples are shuffled together. Slots count the rank's samples of the whole epoch.
struct Window {
  uint64_t first_slot = 0;
  uint64_t slots = 0;
  uint64_t bytes = 0;
  uint64_t rows_left = 0;  ///< Still to be decoded.
};

struct Plan {
  std::vector<Piece> pieces;
  std::vector<Window> windows;
};

/// Lays the shuffled blocks end to end and takes this rank's run of their samples.
Plan plan_epoch(const std::vector<Block>& blocks, const EpochShare& share, uint64_t window_bytes) {
  const uint64_t each = share.dataset_size / share.world_size;
  const uint64_t extra = share.dataset_size % share.world_size;
  // A rank without a sample of its own needs one to pad with.
  const uint64_t begin = (share.rank * each + std::min(share.rank, extra)) % share.dataset_size;
  const uint64_t end = begin + std::max<uint64_t>(each + (share.rank < extra ? 1 : 0), 1);
  const Permutation order(blocks.size(), share.order_seed, share.shuffle);
  Plan plan;
  for (uint64_t i = 0, passed = 0; passed < end; ++i) {
    const Block& block = blocks[order(i)];
    const uint64_t from = std::max(begin, passed);
    const uint64_t to = std::min(end, passed + block.samples);
    if (from < to) {
      if (plan.windows.empty() || plan.windows.back().bytes + block.bytes > window_bytes) {
        plan.windows.push_back({.first_slot = from - begin});
      }
      Window& window = plan.windows.back();
      plan.pieces.push_back(
          {&block, from - passed, to - from, plan.windows.size() - 1, window.slots});
      window.slots += to - from;
      window.bytes += block.bytes;
    }
    passed += block.samples;
  }
  return plan;
}

/// What the samples of one block share.
struct LoadedBlock {
  const Block& block;
  BlockData data;
};

class ShardFeed final : public Feed {
 public:
  ShardFeed(const ShardDataset& dataset, FeedContext context)
      : dataset_(dataset),
        context_(std::move(context)),
        plan_(plan_epoch(dataset.blocks(), context_.share,
                         context_.share.shuffle ? context_.options.shuffle_window : 0)),
        first_slot_(context_.share.start / context_.share.world_size) {
    const uint64_t end_slot = first_slot_ + context_.share.rows;
    for (Window& window : plan_.windows) {
      // The last window also gives the row of padding.
      const bool last = &window == &plan_.windows.back();
      const uint64_t to = last ? end_slot : std::min(end_slot, window.first_slot + window.slots);
      window.rows_left = to - std::min(to, std::max(first_slot_, window.first_slot));
    }
    std::erase_if(plan_.pieces, [this](const Piece& piece) {
      return plan_.windows[piece.window].rows_left == 0;
    });

    const bool remote = dataset.object(0).store->capabilities().remote;
    const int threads = context_.options.threads;
    const int readers = remote ? std::clamp(2 * threads, 16, 64) : std::clamp(threads / 4, 2, 16);
    for (int i = 0; i < std::min(readers, context_.options.max_in_flight); ++i) {
      readers_.emplace_back([this] { work(); });
    }
  }

  void release(uint64_t row) override {
    const std::lock_guard lock(mutex_);
    Window& window = *std::prev(
        std::ranges::upper_bound(plan_.windows, first_slot_ + row, {}, &Window::first_slot));
    if (--window.rows_left > 0) return;
    held_bytes_ -= window.bytes;
    warm_ = true;
    room_.notify_all();
  }

  void starved() override {
    const std::lock_guard lock(mutex_);
    if (!warm_ || held_bytes_ < ahead_bytes_ || ahead_bytes_ >= context_.memory_budget) return;
    ahead_bytes_ += ahead_bytes_ / 2;
    room_.notify_all();
  }

  /// Comes from the same block, so a block that could not be read has none.
  Sample substitute(const Sample& bad, uint64_t draw) override {
    if (!bad.owner) std::rethrow_exception(bad.error);
    const auto& loaded = *static_cast<const LoadedBlock*>(bad.owner.get());
    const uint64_t i = draw % loaded.block.samples;
    return {bad.row, loaded.block.first_sample + i, loaded.data.images[i], bad.owner};
  }

 private:
  /// A window is paid for as a whole, before its first piece is read.
  bool may_start(const Piece& piece) const {
    return piece.place > 0 || held_bytes_ == 0 ||
           (held_bytes_ < ahead_bytes_ &&
            held_bytes_ + plan_.windows[piece.window].bytes <= context_.memory_budget);
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (true) {
      room_.wait(lock, context_.io.stop,
                 [this] { return next_ == plan_.pieces.size() || may_start(plan_.pieces[next_]); });
      if (next_ == plan_.pieces.size() || context_.io.stop.stop_requested()) return;
      const Piece& piece = plan_.pieces[next_++];
      if (piece.place == 0) held_bytes_ += plan_.windows[piece.window].bytes;
      note_peak(context_.peak_in_flight, ++in_flight_);
      lock.unlock();
      load(piece);
      lock.lock();
      --in_flight_;
    }
  }

  void load(const Piece& piece) const {
    std::shared_ptr<LoadedBlock> loaded;
    std::exception_ptr error;
    try {
      loaded = std::make_shared<LoadedBlock>(
          LoadedBlock{*piece.block, dataset_.read(*piece.block, dataset_.shard(piece.block->shard),
                                                  context_.pool, context_.io)});
    } catch (...) {
      error = std::current_exception();
    }
    const auto deliver = [&](uint64_t slot, uint64_t i) {
      if (slot < first_slot_ || slot - first_slot_ >= context_.share.rows) return;
      context_.deliver({slot - first_slot_, piece.block->first_sample + i,
                        loaded ? loaded->data.images[i] : Bytes(), loaded, error});
    };
    const Window& window = plan_.windows[piece.window];
    const Permutation order(window.slots,
                            mix(mix(context_.share.order_seed, context_.share.rank), piece.window),
                            context_.share.shuffle);
    for (uint64_t i = 0; i < piece.count; ++i) {
      deliver(window.first_slot + order(piece.place + i), piece.first + i);
    }
    if (&piece == &plan_.pieces.back() && &window == &plan_.windows.back()) {
      deliver(window.first_slot + window.slots, piece.first);
    }
  }

  const ShardDataset& dataset_;
  const FeedContext context_;
  Plan plan_;
  const uint64_t first_slot_;

  std::mutex mutex_;
  std::condition_variable_any room_;
  size_t next_ = 0;
  size_t in_flight_ = 0;
  uint64_t held_bytes_ = 0;
  /// How much to hold when the budget allows more. It grows if a decoder still has to wait.
  uint64_t ahead_bytes_ = std::max(context_.options.shuffle_window, 64 * kMiB) * 3 / 2;
  bool warm_ = false;  ///< Whether a window has been decoded; the first is always waited for.
  std::vector<std::jthread> readers_;
};

}  // namespace

std::unique_ptr<Feed> make_feed(const ShardDataset& dataset, FeedContext context) {
  return std::make_unique<ShardFeed>(dataset, std::move(context));
}

}  // namespace headrace::image
