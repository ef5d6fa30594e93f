#pragma once

#include <cstdint>
#include <vector>

#include "image/transform.h"

namespace headrace::image {

/// The antialiased bilinear weights of one axis. Output `i` is the sum over `t` of
/// `weight(t)[i] / 65536` times source pixel `begin + first[i] + t`.
struct Filter {
  int begin = 0;   ///< The first source pixel that any output uses.
  int length = 0;  ///< How many are used, from `begin` on.
  int max_taps = 0;
  /// For each output. The last is repeated up to a multiple of kMaxLanes.
  std::vector<int32_t> first;
  std::vector<int32_t> taps;
  /// `max_taps` rows like `first`, zero past an output's taps. Both halves of a word are the same
  /// 16-bit weight, which lets a kernel scale two channels at once.
  std::vector<uint32_t> weights;

  const uint32_t* weight(int tap) const { return weights.data() + tap * first.size(); }

  /// `view` is in pixels of the full image, the source is 1 / `reduction` of it, and `reverse`
  /// mirrors the output. Reuses this filter's memory.
  void assign(const AxisView& view, int outputs, int reduction, bool reverse);
};

}  // namespace headrace::image
