#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "image/steps/amount.h"
#include "image/transform.h"

// The steps of `Transform::steps`. Each does what torchvision's or timm's transform of that name
// does to a Pillow image. They throw kUsage for an argument that is out of range.
//
//   const Transform transform{.steps = {random_resized_crop({224, 224}),
//                                       horizontal_flip(0.5),
//                                       random_apply({brightness(Amount::uniform(0.6, 1.4))},
//                                       0.8)}};
namespace headrace::image::steps {

using Steps = std::vector<Step>;
using Bounds = std::array<double, 2>;
using Color = std::array<uint8_t, 3>;

struct Size {
  int height = 0;
  int width = 0;
};

enum class Interpolation { kNearest, kNearestExact, kBilinear, kBicubic, kLanczos, kBox, kHamming };
enum class Border { kConstant, kEdge, kReflect, kSymmetric };
enum class Axis { kX, kY };

/// From torchvision's names, such as "nearest-exact" and "reflect".
Interpolation parse_interpolation(std::string_view name);
Border parse_border(std::string_view name);

/// What lies outside an image that is padded.
struct Padding {
  Border border = Border::kConstant;
  Color fill{};
};

/// How an affine step reads the image. It takes nearest, bilinear or bicubic interpolation.
struct Sampling {
  Interpolation interpolation = Interpolation::kNearest;
  std::optional<Color> fill;  ///< Black if there is none.
};

// Size and place. Resizing is antialiased.

Step resize(Size size, Interpolation interpolation = Interpolation::kBilinear);
/// Keeps the shape. The shorter side becomes `shorter`, unless the longer would then pass `longer`.
Step resize_within(std::optional<int> shorter, std::optional<int> longer = {},
                   Interpolation interpolation = Interpolation::kBilinear);
/// timm's ResizeKeepRatio: to cover `size` if `longest` is 0, and to fit in it if 1. The sides are
/// then multiplied by `scale`, or the area divided by it, and width / height by exp(`log_aspect`).
Step resize_keep_ratio(Size size, double longest, Interpolation interpolation,
                       const Amount& scale = 1, bool of_area = false, const Amount& log_aspect = 0);
Step random_resized_crop(Size size, Bounds scale = {0.08, 1}, Bounds ratio = {0.75, 4.0 / 3},
                         Interpolation interpolation = Interpolation::kBilinear);
/// Pads an image that is too small.
Step center_crop(Size size, Padding padding = {});
/// `margins` are added first, as by `pad`. An image that is still too small is an error, unless
/// `pad_if_needed` adds what it lacks on both sides.
Step random_crop(Size size, std::array<int, 4> margins = {}, bool pad_if_needed = false,
                 Padding padding = {});
/// Left, top, right and bottom. A negative margin crops.
Step pad(std::array<int, 4> margins, Padding padding = {});
Step horizontal_flip(double probability = 0.5);
Step vertical_flip(double probability = 0.5);

// Affine steps. `center` is x and y in pixels, by default the image's.

/// Anticlockwise. With `expand`, the image grows to hold all of the result.
Step rotate(const Amount& degrees, Sampling sampling = {}, bool expand = false,
            std::optional<Bounds> center = {});
/// Each line across `axis` moves back by `slope` times its distance from the first.
Step shear(Axis axis, const Amount& slope, Sampling sampling = {});
/// `distance` is in pixels, or if `relative` a share of the side. `whole` drops a pixel's fraction.
Step translate(Axis axis, const Amount& distance, bool relative, bool whole,
               Sampling sampling = {});
/// torchvision's RandomAffine. `shift` is a share of each side, and `shear` in degrees.
Step affine(const Amount& degrees, const std::array<Amount, 2>& shift, const Amount& scale,
            const std::array<Amount, 2>& shear, Sampling sampling = {},
            std::optional<Bounds> center = {});

// Colour. A factor of 1 changes nothing.

Step brightness(const Amount& factor);
Step contrast(const Amount& factor);
/// A factor of 0 gives grey.
Step saturation(const Amount& factor);
Step sharpness(const Amount& factor);
/// From -0.5 to 0.5 of the colour circle.
Step hue(const Amount& turn);
Step posterize(const Amount& bits);
/// Inverts the levels from `threshold` up; 0 inverts all.
Step solarize(const Amount& threshold);
/// Adds to the levels below 128.
Step solarize_add(const Amount& levels);
Step autocontrast();
Step equalize();
/// torchvision's, with a kernel of odd sides.
Step gaussian_blur(Size kernel, const Amount& sigma);
/// Pillow's ImageFilter.GaussianBlur, which is three box blurs.
Step box_blur(const Amount& sigma);

/// What `erase` writes, in the units of the output: `value` + `noise` * a standard normal draw.
struct Eraser {
  std::array<double, 3> value{};
  std::array<double, 3> noise{};
  bool per_pixel = true;  ///< Otherwise each channel of a rectangle has one draw.
};

/// Overwrites `count` rectangles, which together take about `scale` of the area, after
/// normalisation. So no step that changes pixels may follow. `ratio` is height / width.
Step erase(Bounds scale = {0.02, 0.33}, Bounds ratio = {0.3, 3.3}, const Eraser& eraser = {},
           const Amount& count = 1);

// Steps of steps.

Step random_apply(Steps steps, double probability);
/// Draws `count` of the steps and runs them in that order. Without `replace`, there may be 64.
Step random_choice(Steps steps, std::vector<double> weights = {}, int count = 1,
                   bool replace = true);
/// As torchvision treats a tensor, where that differs from a Pillow image: in hue, grey, nearest
/// resizing and the edges of affine steps.
Step as_tensor(Steps steps);

/// What a function in the middle of the steps is given. Its memory is valid during the call.
struct Handover {
  const Transform& format;  ///< The size, type and layout of `image`.
  std::span<std::byte> image;
  uint64_t seed;
  /// The row's memory in the batch. The function fills it, unless it calls `resume`.
  std::span<const std::span<std::byte>> parts;
  /// Goes on with the next step, from these packed RGB pixels.
  std::function<void(const uint8_t* rgb, Size size)> resume;
};

/// Runs `function` on the decoding threads, with the image normalised and laid out as `format`
/// says. It cannot be part of another step.
Step call(const Transform& format, std::function<void(const Handover&)> function);

/// What `steps` make of an image of this size, as far as the first call.
Size size_after(const Steps& steps, Size image, uint64_t seed);

}  // namespace headrace::image::steps
