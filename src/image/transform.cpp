#include "image/transform.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace headrace::image {
namespace {

/// Ties go to the even number, as in Python, whose rounding torchvision uses.
int64_t round_half_even(double value) { return std::llrint(value); }

/// Calls `visit` with each part, and returns where the last ends. Parts start on cache lines.
template <typename Visit>
size_t lay_out(const Transform& transform, size_t end, Visit visit) {
  constexpr size_t kAlignment = 64;
  const auto add = [&](size_t bytes) {
    const size_t offset = round_up(end, kAlignment);
    visit(Part{offset, bytes});
    end = offset + bytes;
  };
  if (!transform.views.empty()) {
    for (const Transform& view : transform.views) end = lay_out(view, end, visit);
  } else if (!transform.call_bytes.empty()) {
    std::ranges::for_each(transform.call_bytes, add);
  } else {
    add(transform.element_bytes() * 3 * transform.height * transform.width);
  }
  return end;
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
  if (steps.empty() && crop == Crop::kCenter && resize < std::max(height, width)) {
    fail(ErrorKind::kUsage, "resize is {}, too small to crop {} x {} from; raise it", resize,
         height, width);
  }
  for (const Transform& view : views) {
    if (!view.views.empty()) fail(ErrorKind::kUsage, "a view has views; list them all in one");
    view.validate();
  }
  if (!call_bytes.empty() && (image_bytes() == 0 || steps.empty() || !steps.back().is_call)) {
    fail(ErrorKind::kUsage, "call_bytes is set; the last step must be a call that gives bytes");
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

size_t Transform::image_bytes() const {
  return lay_out(*this, 0, [](const Part&) {});
}

std::vector<Part> Transform::parts() const {
  std::vector<Part> parts;
  lay_out(*this, 0, [&](const Part& part) { parts.push_back(part); });
  return parts;
}

uint64_t augmentation_seed(uint64_t seed, uint64_t epoch, uint64_t index) {
  return mix(mix(mix(hash_text("augmentation"), seed), epoch), index);
}

Rect choose_crop(std::array<double, 2> scale, std::array<double, 2> ratio, int width, int height,
                 Random& random) {
  const auto rect = [](int64_t left, int64_t top, int64_t crop_width, int64_t crop_height) {
    return Rect{static_cast<int>(left), static_cast<int>(top), static_cast<int>(crop_width),
                static_cast<int>(crop_height)};
  };
  const auto [min_ratio, max_ratio] = ratio;
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double share = std::lerp(scale[0], scale[1], random.uniform());
    const double area = share * width * height;
    const double aspect =
        std::exp(std::lerp(std::log(min_ratio), std::log(max_ratio), random.uniform()));
    const int64_t crop_width = round_half_even(std::sqrt(area * aspect));
    const int64_t crop_height = round_half_even(std::sqrt(area / aspect));
    if (crop_width < 1 || crop_width > width || crop_height < 1 || crop_height > height) continue;
    const auto top = static_cast<int64_t>(random.below(height - crop_height + 1));
    const auto left = static_cast<int64_t>(random.below(width - crop_width + 1));
    return rect(left, top, crop_width, crop_height);
  }
  // The largest central crop of an allowed shape.
  const int64_t crop_width = std::clamp<int64_t>(round_half_even(height * max_ratio), 1, width);
  const int64_t crop_height = std::clamp<int64_t>(round_half_even(width / min_ratio), 1, height);
  return rect((width - crop_width) / 2, (height - crop_height) / 2, crop_width, crop_height);
}

View choose_view(const Transform& transform, int image_width, int image_height,
                 uint64_t augmentation_seed) {
  if (transform.crop == Crop::kRandomResized) {
    Random random(augmentation_seed);
    const bool flip = random.uniform() < transform.flip;
    const Rect crop =
        choose_crop(transform.scale, transform.ratio, image_width, image_height, random);
    return {{crop.x, crop.width, transform.width}, {crop.y, crop.height, transform.height}, flip};
  }
  const int shorter_side = std::min(image_width, image_height);
  return {center_axis(image_width, shorter_side, transform.resize, transform.width),
          center_axis(image_height, shorter_side, transform.resize, transform.height)};
}

}  // namespace headrace::image
