#pragma once

#include "image/steps/plan.h"

// The inner loops of the steps. Every instruction set gives the same bits.
namespace headrace::image::steps {

/// Rows without gaps, in a `Canvas`. A kernel may read and write kMaxLanes pixels past the last.
struct Image {
  Pixel* data = nullptr;
  int width = 0;
  int height = 0;

  size_t size() const { return static_cast<size_t>(width) * height; }
  PixelRows rows() const { return {data, static_cast<size_t>(width)}; }
};

/// grey = floor(the weights times red, green and blue, plus `bias`)
struct GreyRule {
  std::array<float, 3> weights;
  float bias;
};

/// An affine map in fixed point, for pixel centres: see `op::Warp`.
struct WarpJob {
  Image source;
  Image result;
  std::array<int32_t, 6> matrix;
  int fraction_bits;
  int taps_x;  ///< 1, 2 or 4: nearest, linear or cubic.
  int taps_y;
  Pixel fill;
  /// 0 gives the image a hard edge. With 1 it fades into the fill, and with 2 through black.
  int fading;
  float rounding;  ///< Added before a level's fraction is dropped.
};

struct Kernels {
  void (*warp)(const WarpJob& job);

  // These three give plain + factor * (pixel - plain).
  void (*enhance_from_level)(Image image, float plain, float factor);
  void (*enhance_from_grey)(Image image, GreyRule rule, float factor);
  void (*enhance_from_smooth)(Image source, float factor, Image result);

  uint64_t (*sum_grey)(Image image, GreyRule rule);
  void (*turn_hue)(Image image, op::Hue hue);
  void (*map_levels)(Image image, op::Levels levels);
};

/// With the widest vectors that this processor has.
const Kernels& kernels();

}  // namespace headrace::image::steps
