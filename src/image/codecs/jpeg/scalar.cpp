#include <algorithm>

#include "image/codecs/jpeg/kernels.h"

namespace headrace::image::jpeg {
namespace scalar {
namespace {

uint8_t to_level(int value) { return static_cast<uint8_t>(std::clamp(value, 0, 255)); }

Pixel to_pixel(int red, int green, int blue) {
  return to_level(red) | to_level(green) << 8 | to_level(blue) << 16 | 0xff000000;
}

/// Coefficients that no image gives may overflow, and wrap as they do in a vector.
int16_t sample_at(int x, const std::array<int16_t, kBlockSide>& frequencies, int bias, int shift) {
  int64_t sum = bias;
  for (int u = 0; u < kBlockSide; ++u) sum += kBasis[x][u] * frequencies[u];
  return static_cast<int16_t>(static_cast<int32_t>(sum) >> shift);
}

void inverse_dct(int16_t* coefficients, const int16_t* quantizers, size_t groups, uint8_t* samples,
                 size_t stride) {
  for (size_t block = 0; block < groups * kGroupBlocks; ++block) {
    std::array<std::array<int16_t, kBlockSide>, kBlockSide> rows{};
    for (int u = 0; u < kBlockSide; ++u) {
      std::array<int16_t, kBlockSide> column{};
      for (int v = 0; v < kBlockSide; ++v) {
        const size_t place = block_start(block) + place_of(v, u);
        column[v] = static_cast<int16_t>(coefficients[place] * quantizers[place % kGroupSize]);
      }
      for (int y = 0; y < kBlockSide; ++y)
        rows[y][u] = sample_at(y, column, kColumnBias, kColumnShift);
    }
    for (int y = 0; y < kBlockSide; ++y) {
      rows[y][0] = static_cast<int16_t>(rows[y][0] + kMeanBias);
      uint8_t* out = samples + y * stride + block * kBlockSide;
      for (int x = 0; x < kBlockSide; ++x) out[x] = to_level(sample_at(x, rows[y], 0, kRowShift));
    }
  }
  std::fill_n(coefficients, groups * kGroupSize, 0);
}

void interpolate_rows(const uint8_t* near, const uint8_t* far, int bias, size_t count,
                      uint8_t* out) {
  for (size_t x = 0; x < count; ++x) out[x] = (3 * near[x] + far[x] + bias) / 4;
}

void double_row(const uint8_t* near, const uint8_t* far, std::array<int, 2> bias, size_t count,
                uint8_t* out) {
  for (size_t x = 0; x < count; ++x, ++near, ++far) {
    const int center = 3 * (3 * near[0] + far[0]);
    out[2 * x] = (center + 3 * near[-1] + far[-1] + bias[0]) / 16;
    out[2 * x + 1] = (center + 3 * near[1] + far[1] + bias[1]) / 16;
  }
}

void average_boxes(const uint8_t* samples, size_t stride, int across, int down, size_t count,
                   uint8_t* out) {
  for (size_t box = 0; box < count; ++box) {
    int sum = across * down / 2;
    for (int y = 0; y < down; ++y) {
      for (int x = 0; x < across; ++x) sum += samples[y * stride + box * across + x];
    }
    out[box] = sum / (across * down);
  }
}

void ycc_to_pixels(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count,
                   Pixel* out) {
  for (size_t x = 0; x < count; ++x) {
    const auto level = [&](int from_cb, int from_cr) {
      return y[x] + ((from_cb * (cb[x] - 128) + from_cr * (cr[x] - 128) + 32768) >> 16);
    };
    out[x] =
        to_pixel(level(0, kRedFromCr), level(kGreenFromCb, kGreenFromCr), level(kBlueFromCb, 0));
  }
}

void grey_to_pixels(const uint8_t* y, size_t count, Pixel* out) {
  for (size_t x = 0; x < count; ++x) out[x] = to_pixel(y[x], y[x], y[x]);
}

}  // namespace
}  // namespace scalar

const Kernels& scalar_kernels() {
  using namespace scalar;
  static constexpr Kernels kKernels{inverse_dct,   interpolate_rows, double_row,
                                    average_boxes, ycc_to_pixels,    grey_to_pixels};
  return kKernels;
}

}  // namespace headrace::image::jpeg
