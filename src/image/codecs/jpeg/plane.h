#pragma once

#include "base/buffer.h"
#include "image/codecs/jpeg/kernels.h"
#include "image/codecs/jpeg/markers.h"

namespace headrace::image::jpeg {

/// One component on its way from coefficients to samples at the output's resolution. It holds only
/// the latest rows of units, so that they stay in the cache.
class Plane {
 public:
  /// `units` are the ones that will be decoded, and `region` is in pixels at 1 / `reduction`.
  void start(const Frame& frame, const Component& component, const Rect& units, const Rect& region,
             int reduction);

  /// Where the scan puts each row of blocks of a unit.
  std::array<int16_t*, 2> coefficient_rows() const;
  /// Takes the coefficients as those of a row of units.
  void transform(const Kernels& kernels, int unit_row);
  /// The region's part of a row of pixels, until the next call. The row must lie in the latest row
  /// of units, but not be its last if rows are interpolated: that one comes after the next.
  const uint8_t* row(const Kernels& kernels, int y);

 private:
  uint8_t* samples(int y) const { return samples_ + (y & (kept_rows_ - 1)) * stride_; }

  alignas(64) std::array<int16_t, kGroupSize> quantizers_{};
  Buffer memory_;
  int16_t* coefficients_ = nullptr;
  uint8_t* samples_ = nullptr;
  uint8_t* resampled_ = nullptr;
  size_t groups_ = 0;
  size_t stride_ = 0;
  int kept_rows_ = 0;
  int blocks_down_ = 0;

  int step_x_ = 1;  ///< Pixels of the full image for each sample.
  int step_y_ = 1;
  int reduction_ = 1;
  int left_ = 0;    ///< The region's start, in pixels of the full image from the first unit's.
  int count_ = 0;   ///< The region's width.
  int width_ = 0;   ///< The samples of a row that are both decoded and in the image.
  int height_ = 0;  ///< The rows of samples in the image.
};

}  // namespace headrace::image::jpeg
