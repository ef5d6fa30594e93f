#pragma once

#include <cstdint>

#include "image/loader.h"

namespace headrace::image {

/// A seeded shuffle of [0, size) that takes no memory and can be entered anywhere.
class Permutation {
 public:
  /// Without `shuffle` it is the identity.
  Permutation(uint64_t size, uint64_t seed, bool shuffle);
  uint64_t operator()(uint64_t position) const;

 private:
  uint64_t size_;
  uint64_t seed_;
  int half_bits_;  ///< Zero for the identity.
};

/// One rank's part of what is left of an epoch. Positions are dealt to the ranks in turn, so after
/// any step the ranks together have had exactly the epoch's first positions, whatever their number.
struct EpochShare {
  EpochShare(uint64_t length, const LoaderOptions& options, uint64_t epoch, uint64_t start);

  /// Past the end of the epoch for padding.
  uint64_t position(uint64_t row) const { return start + row * world_size + rank; }
  bool is_padding(uint64_t row) const { return position(row) >= length; }

  uint64_t length;  ///< The positions in the whole epoch.
  uint64_t world_size;
  uint64_t rank;
  uint64_t epoch;
  uint64_t start;       ///< The first position that no rank has had.
  uint64_t rows;        ///< Equal on all ranks; the last may be padding.
  uint64_t order_seed;  ///< Equal on all ranks.
  bool shuffle;
};

}  // namespace headrace::image
