#include "image/transform.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace headrace::image {
namespace {

constexpr int kMaxSide = 16384;

/// Ties go to the even number, as in Python, whose rounding torchvision uses.
int64_t round_half_even(double value) { return std::llrint(value); }

View random_resized_view(const Transform& transform, int width, int height, Random random) {
  const bool flip = random.uniform() < transform.flip;
  const auto view = [&](int64_t left, int64_t top, int64_t crop_width, int64_t crop_height) {
    return View{{static_cast<int>(left), static_cast<int>(crop_width), transform.width},
                {static_cast<int>(top), static_cast<int>(crop_height), transform.height},
                flip};
  };
  const auto [min_ratio, max_ratio] = transform.ratio;
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double share = std::lerp(transform.scale[0], transform.scale[1], random.uniform());
    const double area = share * width * height;
    const double ratio =
        std::exp(std::lerp(std::log(min_ratio), std::log(max_ratio), random.uniform()));
    const int64_t crop_width = round_half_even(std::sqrt(area * ratio));
    const int64_t crop_height = round_half_even(std::sqrt(area / ratio));
    if (crop_width < 1 || crop_width > width || crop_height < 1 || crop_height > height) continue;
    const auto top = static_cast<int64_t>(random.below(height - crop_height + 1));
    const auto left = static_cast<int64_t>(random.below(width - crop_width + 1));
    return view(left, top, crop_width, crop_height);
  }
  // The largest central crop of an allowed shape.
  const int64_t crop_width = std::clamp<int64_t>(round_half_even(height * max_ratio), 1, width);
  const int64_t crop_height = std::clamp<int64_t>(round_half_even(width / min_ratio), 1, height);
  return view((width - crop_width) / 2, (height - crop_height) / 2, crop_width, crop_height);
}

AxisView center_axis(int length, int shorter_side, int resize, int output) {
  const int64_t scaled = int64_t{resize} * length / shorter_side;
  return {0, length, scaled, round_half_even(static_cast<double>(scaled - output) / 2)};
}

void validate_bounds(const char* name, std::array<double, 2> bounds) {
  constexpr double kLimit = 1e4;
  if (bounds[0] >= 1 / kLimit && bounds[0] <= bounds[1] && bounds[1] <= kLimit) return;
  fail(ErrorKind::kUsage, "{} is ({}, {}); give a lower and an upper bound between {} and {}", name,
       bounds[0], bounds[1], 1 / kLimit, kLimit);
}

}  // namespace

PixelType parse_pixel_type(std::string_view name) {
  if (name == "float32") return PixelType::kFloat32;
  if (name == "bfloat16") return PixelType::kBfloat16;
  if (name == "uint8") return PixelType::kUint8;
  fail(ErrorKind::kUsage, "unknown dtype '{}'; choose from float32, bfloat16, uint8",
       printable(name));
}

Layout parse_layout(std::string_view name) {
  if (lowercase(name) == "nchw") return Layout::kNchw;
  if (lowercase(name) == "nhwc") return Layout::kNhwc;
  fail(ErrorKind::kUsage, "unknown layout '{}'; choose from NCHW, NHWC", printable(name));
}

void Transform::validate() const {
  if (std::min(height, width) < 1 || std::max(height, width) > kMaxSide) {
    fail(ErrorKind::kUsage, "size is {} x {}; each side must be from 1 to {}", height, width,
         kMaxSide);
  }
  if (crop == Crop::kCenter && resize < std::max(height, width)) {
    fail(ErrorKind::kUsage, "resize is {}, too small to crop {} x {} from; raise it", resize,
         height, width);
  }
  validate_bounds("scale", scale);
  validate_bounds("ratio", ratio);
  if (!(flip >= 0 && flip <= 1)) fail(ErrorKind::kUsage, "flip is {}; give 0 to 1", flip);
  for (size_t c = 0; c < 3; ++c) {
    if (!std::isfinite(mean[c]) || !(std[c] > 0)) {
      fail(ErrorKind::kUsage, "mean must be finite and std positive, not {} and {}", mean[c],
           std[c]);
    }
  }
}

size_t Transform::element_bytes() const {
  if (dtype == PixelType::kFloat32) return 4;
  return dtype == PixelType::kBfloat16 ? 2 : 1;
}

uint64_t augmentation_seed(uint64_t seed, uint64_t epoch, uint64_t index) {
  return mix(mix(mix(hash_text("augmentation"), seed), epoch), index);
}

View choose_view(const Transform& transform, int image_width, int image_height,
                 uint64_t augmentation_seed) {
  if (transform.crop == Crop::kRandomResized) {
    return random_resized_view(transform, image_width, image_height, Random(augmentation_seed));
  }
  const int shorter_side = std::min(image_width, image_height);
  return {center_axis(image_width, shorter_side, transform.resize, transform.width),
          center_axis(image_height, shorter_side, transform.resize, transform.height)};
}

}  // namespace headrace::image
