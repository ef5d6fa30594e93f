#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "image/steps/plan.h"

namespace headrace::image::steps {
namespace {

constexpr double kMaxSigma = 1000;

/// A step that adds `make(drawn amount, whether for a tensor)`.
template <typename Make>
Step by_amount(const Amount& amount, Make make) {
  return {[amount, make](Plan& plan, uint64_t seed) {
    Random random(seed);
    plan.add(make(amount(random), plan.tensor));
  }};
}

Step enhancing(const char* what, op::Enhance::From from, const Amount& factor) {
  constexpr double kMaxFactor = 1e4;
  factor.require_within(what, 0, kMaxFactor);
  return by_amount(factor, [from](double drawn, bool tensor) {
    return op::Enhance{from, static_cast<float>(drawn), tensor};
  });
}

}  // namespace

Step brightness(const Amount& factor) {
  return enhancing("brightness", op::Enhance::From::kBlack, factor);
}

Step contrast(const Amount& factor) {
  return enhancing("contrast", op::Enhance::From::kMeanGrey, factor);
}

Step saturation(const Amount& factor) {
  return enhancing("saturation", op::Enhance::From::kGrey, factor);
}

Step sharpness(const Amount& factor) {
  return enhancing("sharpness", op::Enhance::From::kSmooth, factor);
}

Step hue(const Amount& turn) {
  turn.require_within("hue", -0.5, 0.5);
  return by_amount(turn, [](double drawn, bool tensor) { return op::Hue{drawn, tensor}; });
}

Step posterize(const Amount& bits) {
  bits.require_within("the bits of posterize", 0, 8);
  return by_amount(bits, [](double drawn, bool) {
    return op::Levels{.keep = static_cast<uint8_t>(0xff00 >> static_cast<int>(drawn))};
  });
}

Step solarize(const Amount& threshold) {
  threshold.require_within("the threshold of solarize", 0, 256);
  return by_amount(threshold, [](double drawn, bool) {
    if (drawn > 255) return op::Levels{};
    return op::Levels{.threshold = static_cast<uint8_t>(std::ceil(drawn)), .flip = 255};
  });
}

Step solarize_add(const Amount& levels) {
  levels.require_within("the levels of solarize_add", 0, 255);
  return by_amount(levels, [](double drawn, bool) {
    return op::Levels{.threshold = 128, .add = static_cast<uint8_t>(drawn)};
  });
}

Step autocontrast() {
  return {[](Plan& plan, uint64_t) { plan.add(op::Autocontrast{}); }};
}

Step equalize() {
  return {[](Plan& plan, uint64_t) { plan.add(op::Equalize{}); }};
}

Step gaussian_blur(Size kernel, const Amount& sigma) {
  constexpr int kMaxKernel = 1001;
  for (const int side : {kernel.height, kernel.width}) {
    if (side % 2 == 1 && side <= kMaxKernel) continue;
    fail(ErrorKind::kUsage, "a blur's kernel has a side of {}; give an odd number up to {}", side,
         kMaxKernel);
  }
  sigma.require_within("a blur's sigma", 1e-6, kMaxSigma);
  return by_amount(sigma, [kernel](double drawn, bool) { return op::GaussianBlur{kernel, drawn}; });
}

Step box_blur(const Amount& sigma) {
  sigma.require_within("a blur's sigma", 0, kMaxSigma);
  return by_amount(sigma, [](double drawn, bool) { return op::BoxBlur{drawn}; });
}

Step erase(Bounds scale, Bounds ratio, const Eraser& eraser, const Amount& count) {
  const Amount share = Amount::uniform(scale[0], scale[1]);
  share.require_within("the scale of erase", 0, 1);
  Amount::uniform(ratio[0], ratio[1]).require_within("the ratio of erase", 1e-4, 1e4);
  const Amount log_ratio = Amount::uniform(std::log(ratio[0]), std::log(ratio[1]));
  count.require_within("the count of erase", 0, 1024);
  for (size_t c = 0; c < 3; ++c) {
    Amount::normal(eraser.value[c], eraser.noise[c]).require_within("what erase writes", -1e9, 1e9);
  }
  return {[=](Plan& plan, uint64_t seed) {
    constexpr int kAttempts = 10;
    Random random(seed);
    const auto [width, height] = plan.size();
    const int rectangles = static_cast<int>(count(random));
    for (int i = 0; i < rectangles; ++i) {
      for (int attempt = 0; attempt < kAttempts; ++attempt) {
        const double area = share(random) * static_cast<double>(width * height) / rectangles;
        const double aspect = std::exp(log_ratio(random));
        const int64_t rows = std::llrint(std::sqrt(area * aspect));
        const int64_t columns = std::llrint(std::sqrt(area / aspect));
        if (rows >= height || columns >= width) continue;
        const Rect rect{static_cast<int>(random.below(width - columns + 1)),
                        static_cast<int>(random.below(height - rows + 1)),
                        static_cast<int>(columns), static_cast<int>(rows)};
        plan.erasures.push_back({rect, eraser, random.next()});
        break;
      }
    }
  }};
}

}  // namespace headrace::image::steps
