#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "image/pixels.h"
#include "image/resize/filter.h"
#include "image/transform.h"

// Resize, flip, normalisation and layout in one pass over the output. Each output row is blended
// from source rows, then along itself, then stored. A blend is in 8.8 fixed point and rounds to a
// level, so that every instruction set gives the same bits.
namespace headrace::image {

struct ResizeJob {
  const Transform& transform;
  PixelRows source;  ///< From pixel (`x.begin`, `y.begin`) on.
  const Filter& x;
  const Filter& y;
  std::byte* output;
};

/// With the widest vectors that this processor has. `scratch` is reused between calls.
void resize(const ResizeJob& job, std::vector<Pixel>& scratch);
/// The definition that the vector kernels are tested against.
void resize_scalar(const ResizeJob& job, std::vector<Pixel>& scratch);

/// Only the normalisation and layout, of `transform.height` x `transform.width` pixels.
void store_image(const Transform& transform, PixelRows source, std::byte* output);
void store_image_scalar(const Transform& transform, PixelRows source, std::byte* output);

inline uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// What a blend starts from: a half for rounding, and what truncating each product loses.
constexpr uint16_t blend_bias(int taps) { return 128 + std::min(taps / 2, 127); }

/// A channel's output is (level - offset) * factor.
struct Normalization {
  explicit Normalization(const Transform& transform) {
    for (size_t c = 0; c < 3; ++c) {
      offset[c] = static_cast<float>(255 * transform.mean[c]);
      factor[c] = static_cast<float>(1 / (255 * transform.std[c]));
    }
  }

  std::array<float, 3> offset{};
  std::array<float, 3> factor{};
};

}  // namespace headrace::image
