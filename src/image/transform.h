#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "image/pixels.h"
#include "image/steps/step.h"

namespace headrace::image {

inline constexpr int kMaxSide = 16384;

enum class PixelType { kFloat32, kBfloat16, kUint8 };
enum class Layout { kNchw, kNhwc };

/// "float32", "bfloat16" or "uint8"; throws kUsage for anything else.
PixelType parse_pixel_type(std::string_view name);
/// "nchw" or "nhwc" in any letter case; throws kUsage for anything else.
Layout parse_layout(std::string_view name);

enum class Crop {
  kRandomResized,  ///< Training: torchvision's RandomResizedCrop, then a random flip.
  kCenter,         ///< Evaluation: Resize, then CenterCrop.
};

/// One array of a batch, which has `bytes` for each row. A batch of N rows has it at N * `offset`.
struct Part {
  size_t offset = 0;
  size_t bytes = 0;
};

/// One row of a batch.
struct BatchRow {
  std::byte* batch = nullptr;
  size_t rows = 1;
  size_t index = 0;

  std::byte* of(const Part& part) const { return batch + rows * part.offset + index * part.bytes; }
};

/// How an encoded image becomes one row of a batch. The defaults are the training transform;
/// `{.crop = Crop::kCenter}` is the evaluation one. Resizing is bilinear and antialiased.
struct Transform {
  Crop crop = Crop::kRandomResized;
  int height = 224;
  int width = 224;

  std::array<double, 2> scale = {0.05, 1.0};   ///< kRandomResized: bounds of the share of the area.
  std::array<double, 2> ratio = {0.75, 1.33};  ///< kRandomResized: bounds of width / height.
  double flip = 0.5;                           ///< kRandomResized: the chance of a mirror image.
  int resize = 256;                            ///< kCenter: the shorter side before cropping.

  /// Floating-point output is (level / 255 - mean) / std. uint8 output is not normalised.
  std::array<double, 3> mean = {0.485, 0.456, 0.406};
  std::array<double, 3> std = {0.229, 0.224, 0.225};
  PixelType dtype = PixelType::kFloat32;
  Layout layout = Layout::kNchw;

  bool exif_orientation = false;  ///< Turn the image upright first.
  /// Decode a JPEG at 1/2, 1/4 or 1/8 of its size when the crop still covers the output. Faster
  /// for large photos, but the pixels are no longer within one level of torchvision's.
  bool scaled_decode = false;
  /// An image that declares more is refused before memory is taken.
  uint64_t max_pixels = uint64_t{1} << 27;

  /// If there are any, they take the place of `crop` and its settings, and must end in `height` x
  /// `width` pixels. See steps/steps.h.
  std::vector<steps::Step> steps;
  /// The size of each array that a `steps::call` fills, if one ends the steps.
  std::vector<size_t> call_bytes;
  /// If there are any, each gives its own arrays from the same decode. Of this transform, only
  /// `exif_orientation`, `scaled_decode` and `max_pixels` then count.
  std::vector<Transform> views;

  /// Throws kUsage, naming the setting.
  void validate() const;
  size_t element_bytes() const;
  /// Of one row, with all its parts.
  size_t image_bytes() const;
  std::vector<Part> parts() const;
};

/// The pixels [begin, begin + length) of one axis are scaled to `scaled_length`, and the output
/// starts at `output_begin` of those.
struct AxisView {
  int begin = 0;
  int length = 0;
  int64_t scaled_length = 0;
  int64_t output_begin = 0;
};

/// What a transform takes from one image.
struct View {
  AxisView x;
  AxisView y;
  bool flip = false;
};

/// The only source of a sample's augmentation.
uint64_t augmentation_seed(uint64_t seed, uint64_t epoch, uint64_t index);

/// torchvision's RandomResizedCrop.get_params.
Rect choose_crop(std::array<double, 2> scale, std::array<double, 2> ratio, int image_width,
                 int image_height, Random& random);

/// For a transform without steps.
View choose_view(const Transform& transform, int image_width, int image_height,
                 uint64_t augmentation_seed);

}  // namespace headrace::image
