#pragma once

#include <optional>
#include <span>
#include <vector>

#include "image/pipeline/sampling.h"
#include "image/sources/shards.h"

namespace headrace::image {

/// How shards are read block by block.
struct BlockLayout {
  /// Nothing if the samples are to be read one by one. Throws kUsage if they must be and cannot,
  /// or if sorted blocks are too large to mix.
  static std::optional<BlockLayout> choose(const Sampling& sampling, bool shuffle,
                                           std::optional<uint64_t> shuffle_window);

  uint64_t window_bytes = 0;
  /// For samples that are sorted by class, how many pieces a window needs; otherwise 0.
  uint64_t pieces_to_mix = 0;
};

/// One rank's reading of an epoch of shards.
///
/// The shuffled blocks are laid end to end, and each rank takes an equal run of their samples. It
/// cuts the run into windows, and shuffles the samples within each. If the epoch began on other
/// numbers of ranks, their plans are made again to learn which samples are done, and the blocks
/// are laid out without those.
///
/// When sorted blocks are too few for a window to be mixed, each is laid out in several slices,
/// such as its even and its odd samples, and is read again for each window that has one.
class BlockPlan {
 public:
  /// The samples [first, first + count) of those that a slice has left.
  struct BlockPiece {
    const Block* block;
    uint64_t slice;
    uint64_t first;
    uint64_t count;
    size_t window;
    uint64_t place;  ///< Of its first sample in the window, before the shuffle.
  };

  /// Slots count the rank's samples since the last change of world size.
  struct Window {
    uint64_t first_slot = 0;
    uint64_t slots = 0;
    uint64_t bytes = 0;
  };

  BlockPlan(const ShardDataset& dataset, const BlockLayout& layout, const EpochShare& share,
            std::span<const Stage> earlier);

  /// In the order of their windows; within one, those of a block are neighbours.
  const std::vector<BlockPiece>& pieces() const { return pieces_; }
  const std::vector<Window>& windows() const { return windows_; }
  bool is_sliced() const { return slices_ > 1; }
  /// The slot of the share's first row.
  uint64_t first_slot() const { return first_slot_; }

  struct Placed {
    uint64_t offset;  ///< In its block.
    uint64_t slot;
  };
  std::vector<Placed> samples_of(const BlockPiece& piece) const;

 private:
  struct Slice {
    const Block* block;
    uint64_t number;
    uint64_t end;  ///< The samples that are left in it and in those before.
  };

  bool is_done(const Block& block, uint64_t offset) const;
  std::vector<Slice> lay_out(const std::vector<const Block*>& blocks) const;
  void take_run(const std::vector<Slice>& slices, uint64_t rank, uint64_t world_size);

  uint64_t window_bytes_;
  uint64_t seed_;
  bool shuffle_;
  std::vector<bool> done_;  ///< For each sample; empty if there are no earlier stages.
  uint64_t slices_ = 1;
  uint64_t rank_ = 0;
  uint64_t first_slot_ = 0;
  std::vector<BlockPiece> pieces_;
  std::vector<Window> windows_;
};

}  // namespace headrace::image
