#include "image/codecs/jpeg/plane.h"

#include <algorithm>
#include <bit>

namespace headrace::image::jpeg {

void Plane::start(const Frame& frame, const Component& component, const Rect& units,
                  const Rect& region, int reduction) {
  step_x_ = frame.blocks_across / component.blocks_across;
  step_y_ = frame.blocks_down / component.blocks_down;
  reduction_ = reduction;
  const int unit_samples = component.blocks_across * kBlockSide;
  left_ = region.x * reduction - units.x * unit_samples * step_x_;
  count_ = region.width;
  width_ =
      std::min(units.width * unit_samples, ceil_div(frame.width, step_x_) - units.x * unit_samples);
  height_ = ceil_div(frame.height, step_y_);
  blocks_down_ = component.blocks_down;
  kept_rows_ = frame.blocks_down == 1 ? kBlockSide : 2 * blocks_down_ * kBlockSide;
  groups_ = ceil_div(units.width * unit_samples, kGroupWidth);

  // Around each row there is room for a copy of its edge, and after the last for a kernel's
  // overrun.
  constexpr size_t kOverrun = size_t{kGroupWidth} * kBlockSide;
  stride_ = (groups_ + 1) * kGroupWidth;
  const size_t coefficient_count = blocks_down_ * groups_ * kGroupSize;
  const size_t sample_count = kGroupWidth + kept_rows_ * stride_ + kOverrun;
  const size_t bytes = coefficient_count * sizeof(int16_t) + sample_count + 2 * stride_ + kOverrun;
  if (bytes > memory_.size()) memory_ = Buffer(std::bit_ceil(bytes));
  coefficients_ = reinterpret_cast<int16_t*>(memory_.data());
  samples_ = reinterpret_cast<uint8_t*>(coefficients_ + coefficient_count) + kGroupWidth;
  resampled_ = samples_ - kGroupWidth + sample_count;
  std::fill_n(coefficients_, coefficient_count, 0);

  for (size_t i = 0; i < component.quantizers.size(); ++i) {
    for (size_t block = 0; block < kGroupBlocks; ++block) {
      quantizers_[block_start(block) + kZigzag[i]] = static_cast<int16_t>(component.quantizers[i]);
    }
  }
}

std::array<int16_t*, 2> Plane::coefficient_rows() const {
  return {coefficients_, coefficients_ + groups_ * kGroupSize};
}

void Plane::transform(const Kernels& kernels, int unit_row) {
  for (int i = 0; i < blocks_down_; ++i) {
    uint8_t* row = samples((unit_row * blocks_down_ + i) * kBlockSide);
    kernels.inverse_dct(coefficient_rows()[i], quantizers_.data(), groups_, row, stride_);
    if (step_x_ == 1 || reduction_ > 1) continue;
    for (int y = 0; y < kBlockSide; ++y, row += stride_) {
      row[-1] = row[0];
      row[width_] = row[width_ - 1];
    }
  }
}

const uint8_t* Plane::row(const Kernels& kernels, int y) {
  const int x = left_ / step_x_;
  const uint8_t* near = samples(y * reduction_ / step_y_) + x;
  if (step_x_ == reduction_ && step_y_ == reduction_) return near;
  if (reduction_ > 1) {
    kernels.average_boxes(near, stride_, reduction_ / step_x_, reduction_ / step_y_, count_,
                          resampled_);
    return resampled_;
  }
  // The biases alternate, as libjpeg's do, so that rounding favours neither direction.
  if (step_y_ == 1) {
    kernels.double_row(near, near, {4, 8}, count_ / 2 + 1, resampled_);
    return resampled_ + left_ % 2;
  }
  const uint8_t* far = samples(std::clamp(y / 2 + (y % 2 == 0 ? -1 : 1), 0, height_ - 1)) + x;
  if (step_x_ == 1) {
    kernels.interpolate_rows(near, far, 1 + y % 2, count_, resampled_);
    return resampled_;
  }
  kernels.double_row(near, far, {8, 7}, count_ / 2 + 1, resampled_);
  return resampled_ + left_ % 2;
}

}  // namespace headrace::image::jpeg
