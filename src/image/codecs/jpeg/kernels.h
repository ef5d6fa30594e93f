#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "image/codecs/jpeg/blocks.h"
#include "image/pixels.h"

// From coefficients to pixels. The arithmetic rounds where libjpeg's default does, so the pixels
// are the ones that Pillow and torchvision give.
namespace headrace::image::jpeg {

/// The functions on rows work in steps of up to `kGroupWidth` samples, and so may read and write
/// past `count` up to a multiple of that.
struct Kernels {
  /// Turns a row of groups into eight rows of samples, and leaves it zero. `quantizers` is laid out
  /// as one group. Both are aligned to 64 bytes.
  void (*inverse_dct)(int16_t* coefficients, const int16_t* quantizers, size_t groups,
                      uint8_t* samples, size_t stride);
  /// (3 * near + far + bias) / 4.
  void (*interpolate_rows)(const uint8_t* near, const uint8_t* far, int bias, size_t count,
                           uint8_t* out);
  /// Two samples for each of `count`, weighted 3 to 1 along both axes, in sixteenths with a bias
  /// for each. Reads one sample before and one after.
  void (*double_row)(const uint8_t* near, const uint8_t* far, std::array<int, 2> bias, size_t count,
                     uint8_t* out);
  /// The means of `count` boxes, whose sides are 1, 2, 4 or 8.
  void (*average_boxes)(const uint8_t* samples, size_t stride, int across, int down, size_t count,
                        uint8_t* out);
  void (*ycc_to_pixels)(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count,
                        Pixel* out);
  void (*grey_to_pixels)(const uint8_t* y, size_t count, Pixel* out);
};

/// With the widest vectors that this processor has.
const Kernels& vector_kernels();
/// The definition that the vector kernels are tested against.
const Kernels& scalar_kernels();

/// `kBasis[x][u]` is the weight of frequency u in sample x, in 8192ths: sqrt(2) cos((2x + 1) u pi /
/// 16), or 1 for u = 0. The last digits are those that libjpeg's factorisation comes to.
inline constexpr auto kBasis = [] {
  std::array<std::array<int16_t, kBlockSide>, kBlockSide> basis = {{
      {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
      {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
      {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
      {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},
  }};
  for (int x = 0; x < kBlockSide / 2; ++x) {
    for (int u = 0; u < kBlockSide; ++u) {
      basis[kBlockSide - 1 - x][u] = static_cast<int16_t>(u % 2 == 0 ? basis[x][u] : -basis[x][u]);
    }
  }
  return basis;
}();

/// The pass down the columns keeps two bits more than its input, and the pass along the rows also
/// divides by 8.
inline constexpr int kColumnShift = 11;
inline constexpr int kRowShift = 18;
inline constexpr int kColumnBias = 1 << (kColumnShift - 1);
/// What the mean of each row gains between the passes: 128 levels, and a half for rounding.
inline constexpr int kMeanBias = ((128 << kRowShift) + (1 << (kRowShift - 1))) / kBasis[0][0];

/// JFIF's weights of Cb and Cr, in 65536ths.
inline constexpr int kRedFromCr = 91881;
inline constexpr int kGreenFromCb = -22554;
inline constexpr int kGreenFromCr = -46802;
inline constexpr int kBlueFromCb = 116130;

}  // namespace headrace::image::jpeg
