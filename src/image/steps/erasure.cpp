#include "image/steps/erasure.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "image/resize/resize.h"

namespace headrace::image::steps {
namespace {

constexpr int kQuantiles = 1 << 16;

/// Of the standard normal distribution. Looking one up is ten times as fast as computing a draw.
const std::vector<float>& normal_quantiles() {
  static const std::vector<float> table = [] {
    std::vector<float> quantiles(kQuantiles);
    double x = 0;
    for (int i = kQuantiles / 2; i < kQuantiles; ++i) {
      for (int round = 0; round < 3; ++round) {  // Newton's method, from the last quantile.
        const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
        x -= (std::erfc(-x / std::numbers::sqrt2) / 2 - (i + 0.5) / kQuantiles) / density;
      }
      quantiles[i] = static_cast<float>(x);
      quantiles[kQuantiles - 1 - i] = -quantiles[i];
    }
    return quantiles;
  }();
  return table;
}

template <typename T, typename Convert>
void write_as(const Erasure& erasure, const Transform& format, T* output, Convert convert) {
  const bool planar = format.layout == Layout::kNchw;
  const size_t step = planar ? 1 : 3;
  const size_t channel_step = planar ? static_cast<size_t>(format.width) * format.height : 1;
  const Rect& area = erasure.area;
  Random random(erasure.seed);
  for (size_t c = 0; c < 3; ++c) {
    const auto value = static_cast<float>(erasure.eraser.value[c]);
    const auto noise = static_cast<float>(erasure.eraser.noise[c]);
    const float* quantiles = noise != 0 ? normal_quantiles().data() : nullptr;
    const auto draw = [&] {
      return convert(value + noise * quantiles[random.next() % kQuantiles]);
    };
    const T flat = noise != 0 ? draw() : convert(value);
    const bool varies = noise != 0 && erasure.eraser.per_pixel;
    for (size_t y = area.y; y < static_cast<size_t>(area.y) + area.height; ++y) {
      T* row = output + c * channel_step + (y * format.width + area.x) * step;
      for (int x = 0; x < area.width; ++x) row[x * step] = varies ? draw() : flat;
    }
  }
}

}  // namespace

void write_erasure(const Erasure& erasure, const Transform& format, std::byte* output) {
  switch (format.dtype) {
    case PixelType::kFloat32:
      return write_as(erasure, format, reinterpret_cast<float*>(output), [](float x) { return x; });
    case PixelType::kBfloat16:
      return write_as(erasure, format, reinterpret_cast<uint16_t*>(output), to_bfloat16);
    case PixelType::kUint8:
      return write_as(erasure, format, reinterpret_cast<uint8_t*>(output),
                      [](float x) { return static_cast<uint8_t>(std::clamp(x, 0.0F, 255.0F)); });
  }
}

}  // namespace headrace::image::steps
