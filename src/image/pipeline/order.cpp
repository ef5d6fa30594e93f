#include "image/pipeline/order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/random.h"

namespace headrace::image {

Permutation::Permutation(uint64_t size, uint64_t seed, bool shuffle)
    : size_(size),
      seed_(seed),
      // Narrow halves would mix poorly.
      half_bits_(shuffle ? std::max(ceil_div(static_cast<int>(std::bit_width(size)), 2), 3) : 0) {}

uint64_t Permutation::operator()(uint64_t position) const {
  if (half_bits_ == 0) return position;
  // A Feistel network permutes the enclosing power of four; repeating it leads back into range.
  constexpr uint64_t kRounds = 8;
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  do {
    uint64_t left = position >> half_bits_;
    uint64_t right = position & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (mix(seed_, right * kRounds + round) & mask));
    }
    position = left << half_bits_ | right;
  } while (position >= size_);
  return position;
}

EpochShare::EpochShare(uint64_t length, const LoaderOptions& options, uint64_t epoch,
                       uint64_t start)
    : length(length),
      world_size(options.world_size),
      rank(options.rank),
      epoch(epoch),
      start(start),
      rows(options.drop_last
               ? (length - start) / world_size / options.batch_size * options.batch_size
               : ceil_div(length - start, world_size)),
      order_seed(mix(mix(hash_text("order"), options.seed), epoch)),
      shuffle(options.shuffle) {}

}  // namespace headrace::image
