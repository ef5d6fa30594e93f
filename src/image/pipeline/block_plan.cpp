#include "image/pipeline/block_plan.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/units.h"

namespace headrace::image {
namespace {

constexpr uint64_t kUsualWindow = 64 * kMiB;
/// For sorted blocks, a window grows up to this, until it holds as many as `kMostPiecesToMix`.
constexpr uint64_t kWidestWindow = 512 * kMiB;
constexpr uint64_t kMostPiecesToMix = 32;
constexpr uint64_t kLeastPiecesToMix = 4;
/// Bounds how often an epoch reads a block, unless all blocks fit in one window.
constexpr uint64_t kMostSlices = 8;

/// The number of classes if neighbours mostly share theirs, well beyond what chance would give to
/// classes of these sizes. Otherwise 0.
uint64_t count_sorted_classes(const Labels& labels) {
  const std::vector<int64_t>& values = labels.values;
  if (labels.width > 0) return 0;
  uint64_t changes = 0;
  for (size_t i = 1; i < values.size(); ++i) changes += values[i] != values[i - 1] ? 1 : 0;
  if (changes == 0 || changes > values.size() / 2) return 0;
  std::unordered_map<int64_t, double> counts;
  for (const int64_t label : values) ++counts[label];
  const auto size = static_cast<double>(values.size());
  double changes_by_chance = size;
  for (const auto& [label, count] : counts) changes_by_chance -= count * count / size;
  return static_cast<double>(changes) < changes_by_chance / 2 ? counts.size() : 0;
}

uint64_t mean_block_bytes(const std::vector<Block>& blocks) {
  uint64_t total = 0;
  for (const Block& block : blocks) total += block.bytes;
  return std::max<uint64_t>(ceil_div<uint64_t>(total, blocks.size()), 1);
}

uint64_t count_slices(const std::vector<Block>& blocks, const BlockLayout& layout,
                      uint64_t world_size) {
  if (layout.pieces_to_mix == 0) return 1;
  const uint64_t each = mean_block_bytes(blocks);
  const uint64_t for_window = ceil_div(layout.pieces_to_mix * each, layout.window_bytes);
  const uint64_t for_ranks = ceil_div<uint64_t>(layout.pieces_to_mix * world_size, blocks.size());
  const uint64_t wanted = std::max(for_window, for_ranks);
  return std::min(wanted, each * blocks.size() <= layout.window_bytes
                              ? std::ranges::max(blocks, {}, &Block::samples).samples
                              : kMostSlices);
}

/// Keeps the order within each class, but spreads its blocks evenly over the whole.
void spread_classes(std::vector<const Block*>& blocks, const Labels& labels, uint64_t seed) {
  struct Class {
    double blocks = 0;
    double placed = 0;
  };
  const auto label_of = [&](const Block* block) {
    return labels.values[block->first_sample + block->samples / 2];
  };
  std::unordered_map<int64_t, Class> classes;
  for (const Block* block : blocks) ++classes[label_of(block)].blocks;
  std::vector<std::pair<double, const Block*>> places;
  places.reserve(blocks.size());
  for (const Block* block : blocks) {
    Class& own = classes[label_of(block)];
    const double phase = Random(mix(seed, label_of(block))).uniform();
    places.emplace_back((own.placed++ + phase) / own.blocks, block);
  }
  std::ranges::sort(places);
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i] = places[i].second;
}

bool reads_single_samples(const Dataset& dataset) {
  const auto* shards = dynamic_cast<const ShardDataset*>(&dataset);
  return shards == nullptr || shards->block_of_sample(0).has_value();
}

}  // namespace

std::optional<BlockLayout> BlockLayout::choose(const Sampling& sampling, bool shuffle,
                                               std::optional<uint64_t> shuffle_window) {
  const auto& datasets = sampling.collection().datasets();
  if (datasets.size() > 1 || !sampling.is_plain()) {
    for (const auto& dataset : datasets) {
      if (reads_single_samples(*dataset)) continue;
      fail(ErrorKind::kUsage,
           "{}: Parquet is read in whole row groups, so it cannot follow weights, repeats, a "
           "sampler or a mix of datasets; use a subset, or keep the images as files or tar shards",
           dataset->object(0).url());
    }
    return std::nullopt;
  }
  const auto* dataset = dynamic_cast<const ShardDataset*>(datasets.front().get());
  if (dataset == nullptr) return std::nullopt;
  if (shuffle_window) return BlockLayout{shuffle ? *shuffle_window : 0};

  const std::vector<Block>& blocks = dataset->blocks();
  const uint64_t classes = shuffle ? count_sorted_classes(dataset->labels()) : 0;
  // Blocks of about one sample, as a scattered subset has, need many more requests in flight.
  if ((classes > 0 || 2 * blocks.size() > dataset->size()) && reads_single_samples(*dataset)) {
    return std::nullopt;
  }
  if (classes == 0) return BlockLayout{shuffle ? kUsualWindow : 0};

  const uint64_t pieces = std::min(classes, kMostPiecesToMix);
  const uint64_t each = mean_block_bytes(blocks);
  if (blocks.size() > 1 && each > kWidestWindow * kMostSlices / kLeastPiecesToMix) {
    fail(ErrorKind::kUsage,
         "{}: the rows are sorted by class, in groups of {} that are too large to mix; write them "
         "shuffled or in smaller row groups, or give a shuffle_window that holds several",
         dataset->object(0).url(), format_bytes(static_cast<double>(each)));
  }
  return BlockLayout{std::clamp(kMostPiecesToMix * each, kUsualWindow, kWidestWindow), pieces};
}

BlockPlan::BlockPlan(const ShardDataset& dataset, const BlockLayout& layout,
                     const EpochShare& share, std::span<const Stage> earlier)
    : window_bytes_(layout.window_bytes), seed_(share.order_seed), shuffle_(share.shuffle) {
  const Permutation order(dataset.blocks().size(), seed_, shuffle_);
  std::vector<const Block*> blocks(dataset.blocks().size());
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i] = &dataset.blocks()[order(i)];
  if (layout.pieces_to_mix > 0) spread_classes(blocks, dataset.labels(), seed_);

  uint64_t start = 0;
  for (const Stage& stage : earlier) {
    slices_ = count_slices(dataset.blocks(), layout, stage.world_size);
    const std::vector<Slice> slices = lay_out(blocks);
    const uint64_t slots_taken = (stage.end - start) / stage.world_size;
    std::vector<bool> done = done_;
    done.resize(dataset.size());
    for (int rank = 0; rank < stage.world_size; ++rank) {
      take_run(slices, rank, stage.world_size);
      for (const BlockPiece& piece : pieces_) {
        if (windows_[piece.window].first_slot >= slots_taken) break;
        for (const auto [offset, slot] : samples_of(piece)) {
          if (slot < slots_taken) done[piece.block->first_sample + offset] = true;
        }
      }
    }
    done_ = std::move(done);
    start = stage.end;
  }
  slices_ = count_slices(dataset.blocks(), layout, share.world_size);
  take_run(lay_out(blocks), share.rank, share.world_size);
  first_slot_ = (share.start - start) / share.world_size;
  if (is_sliced()) {
    std::ranges::stable_sort(
        pieces_, {}, [](const BlockPiece& piece) { return std::pair(piece.window, piece.block); });
  }
}

bool BlockPlan::is_done(const Block& block, uint64_t offset) const {
  return !done_.empty() && done_[block.first_sample + offset];
}

/// One slice of every block, then another of every block, and so on. Empty slices are left out.
std::vector<BlockPlan::Slice> BlockPlan::lay_out(const std::vector<const Block*>& blocks) const {
  std::vector<Slice> slices;
  uint64_t end = 0;
  for (uint64_t pass = 0; pass < slices_; ++pass) {
    for (const Block* block : blocks) {
      const uint64_t number = (mix(seed_, block->first_sample) % slices_ + pass) % slices_;
      if (number >= block->samples) continue;
      uint64_t left = ceil_div(block->samples - number, slices_);
      for (uint64_t i = number; !done_.empty() && i < block->samples; i += slices_) {
        left -= is_done(*block, i) ? 1 : 0;
      }
      if (left > 0) slices.push_back({block, number, end += left});
    }
  }
  return slices;
}

void BlockPlan::take_run(const std::vector<Slice>& slices, uint64_t rank, uint64_t world_size) {
  const uint64_t total = slices.back().end;
  const uint64_t each = total / world_size;
  const uint64_t extra = total % world_size;
  // A rank without a sample of its own needs one to pad with.
  const uint64_t begin = (rank * each + std::min(rank, extra)) % total;
  const uint64_t end = begin + std::max<uint64_t>(each + (rank < extra ? 1 : 0), 1);
  rank_ = rank;
  pieces_.clear();
  windows_.clear();
  auto slice = std::ranges::upper_bound(slices, begin, {}, &Slice::end);
  for (uint64_t from = begin; from < end; from = (slice++)->end) {
    const uint64_t passed = slice == slices.begin() ? 0 : std::prev(slice)->end;
    const uint64_t count = std::min(end, slice->end) - from;
    const uint64_t bytes = slice->block->bytes / slices_;
    if (windows_.empty() || windows_.back().bytes + bytes > window_bytes_) {
      windows_.push_back({.first_slot = from - begin});
    }
    Window& window = windows_.back();
    pieces_.push_back(
        {slice->block, slice->number, from - passed, count, windows_.size() - 1, window.slots});
    window.slots += count;
    window.bytes += bytes;
  }
}

std::vector<BlockPlan::Placed> BlockPlan::samples_of(const BlockPiece& piece) const {
  const Window& window = windows_[piece.window];
  const Permutation order(window.slots, mix(mix(seed_, rank_), piece.window), shuffle_);
  std::vector<Placed> placed;
  placed.reserve(piece.count);
  for (uint64_t offset = piece.slice, met = 0; placed.size() < piece.count; offset += slices_) {
    if (is_done(*piece.block, offset) || met++ < piece.first) continue;
    placed.push_back({offset, window.first_slot + order(piece.place + placed.size())});
  }
  return placed;
}

}  // namespace headrace::image
