#pragma once

#include "image/steps/kernels.h"
#include "image/steps/weights.h"

namespace headrace::image::steps {

/// Holds one image and applies ops to it. It keeps its memory from one image to the next.
class Painter {
 public:
  /// An op that would make more pixels throws kInvalidData.
  explicit Painter(uint64_t max_pixels) : max_pixels_(max_pixels) {}

  Image image() const { return image_; }

  /// Starts from `source`, filtered. It begins at pixel (`x.begin`, `y.begin`).
  void filter(PixelRows source, const Weights& x, const Weights& y);
  /// Starts from packed RGB pixels.
  void assign(const uint8_t* rgb, Size size);
  void apply(std::span<const Op> ops);
  /// Throws kInvalidData if an image of this size is past the limit.
  void check(Extent size) const;

 private:
  /// Memory for the next image, which is not that of the one before.
  Image fresh(Extent size);
  void convolve(std::span<const float> across, std::span<const float> down, Border border);

  void paint(const op::Pad& pad);
  void paint(const op::Warp& warp);
  void paint(const op::Enhance& enhance);
  void paint(const op::Hue& hue);
  void paint(const op::Levels& levels);
  void paint(const op::Autocontrast& autocontrast);
  void paint(const op::Equalize& equalize);
  void paint(const op::GaussianBlur& blur);
  void paint(const op::BoxBlur& blur);

  const uint64_t max_pixels_;
  Image image_;
  std::array<Canvas, 2> canvases_;
  size_t turn_ = 0;
  Canvas band_;
  Weights x_;
  Weights y_;
  std::array<std::vector<float>, 2> kernels_;
};

}  // namespace headrace::image::steps
