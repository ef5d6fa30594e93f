#pragma once

#include <array>
#include <span>
#include <vector>

#include "image/steps/plan.h"

namespace headrace::image::steps {

/// One axis of a crop, a resize, another crop and a flip, taken together.
struct AxisMap {
  AxisView view;
  int outputs = 0;
  bool flip = false;
};

/// The same for both axes.
struct Mapping {
  AxisMap x;
  AxisMap y;
  bool resized = false;
  Interpolation interpolation = Interpolation::kBilinear;
  bool tensor = false;
};

/// Takes from the front of `ops` as many as one mapping of an image of `size` can do.
Mapping take_mapping(std::span<const Op>& ops, Extent size);

/// How one axis of the upright image is stored.
struct StoredAxis {
  int extent = 0;  ///< At full size.
  bool mirrored = false;
  int reduction = 1;
};

/// A linear filter along one axis. Output `i` is the sum over `t` of `of(i)[t] / kOne` times
/// source pixel `begin + first[i] + t`. Unlike `Filter`'s, these weights may be negative.
class Weights {
 public:
  static constexpr int kOne = 1 << 14;

  void assign(const AxisMap& axis, const Mapping& mapping, const StoredAxis& stored);
  /// A convolution with `kernel`, of odd length, over an axis of `extent`.
  void assign(std::span<const float> kernel, int extent, Border border);

  /// Both halves of a word are the same 16-bit weight, which scales two channels at once.
  const uint32_t* of(int output) const {
    return weights_.data() + static_cast<size_t>(output) * taps;
  }

  int outputs = 0;
  int begin = 0;   ///< The first source pixel that any output uses.
  int length = 0;  ///< How many are used, from `begin` on.
  int taps = 0;
  /// For each output, and then for some without weights up to a multiple of kMaxLanes.
  std::vector<int32_t> first;

 private:
  void reset(int outputs, int begin, int end, int taps);
  /// `shares` are those of the source pixels from `from` on, and need not add up to 1.
  void set(int output, int from, std::span<const float> shares);
  void assign_nearest(const AxisMap& axis, const Mapping& mapping, const StoredAxis& stored);

  std::vector<uint32_t> weights_;
  std::vector<float> shares_;
  std::vector<std::array<int, 2>> reaches_;  ///< Of each output: its first pixel, and its end.
};

/// The pixel that stands at `at` on an axis of `extent` whose border is not a constant.
int64_t fold_inside(int64_t at, int64_t extent, Border border);

}  // namespace headrace::image::steps
