#pragma once

#include <variant>

#include "image/pixels.h"
#include "image/steps/steps.h"

namespace headrace::image::steps {

/// Wider than `Size`: a resize may be huge if a crop follows, since only the crop is computed.
struct Extent {
  int64_t width = 0;
  int64_t height = 0;

  bool operator==(const Extent&) const = default;
};

/// What steps turn into once their choices are made. `tensor` is `Plan::tensor` at the time.
namespace op {

struct Crop {
  int64_t left, top;
  Extent size;
};
struct Resize {
  Extent size;
  Interpolation interpolation;
  bool tensor;
};
struct Flip {
  Axis axis;
};
struct Pad {
  int64_t left, top;
  Extent size;
  Padding padding;
};
struct Warp {
  /// Takes a point of the result to the source: x' = m0 x + m1 y + m2, y' = m3 x + m4 y + m5.
  std::array<double, 6> matrix;
  Extent size;
  Sampling sampling;
  bool tensor;
};
/// Moves each pixel away from a plainer image, or towards it if `factor` is below 1.
struct Enhance {
  enum class From { kBlack, kMeanGrey, kGrey, kSmooth };
  From from;
  float factor;
  bool tensor;
};
struct Hue {
  double turn;
  bool tensor;
};
/// A level below `threshold` gains `add`, and any other is xored with `flip`. Then `keep` masks it.
struct Levels {
  uint8_t threshold = 0;
  uint8_t add = 0;
  uint8_t flip = 0;
  uint8_t keep = 255;
};
struct Autocontrast {};
struct Equalize {};
struct GaussianBlur {
  Size kernel;
  double sigma;
};
struct BoxBlur {
  double sigma;
};

}  // namespace op

using Op = std::variant<op::Crop, op::Resize, op::Flip, op::Pad, op::Warp, op::Enhance, op::Hue,
                        op::Levels, op::Autocontrast, op::Equalize, op::GaussianBlur, op::BoxBlur>;

struct Erasure {
  Rect area;
  Eraser eraser;
  uint64_t seed;
};

struct Callback {
  Transform format;
  std::function<void(const Handover&)> function;
};

/// What happens to one view of one image, up to the output or to a call: the ops, normalisation,
/// and the erasures. It keeps its memory from one image to the next.
class Plan {
 public:
  /// Starts anew and draws `steps` from `first` on, each with a seed of its own. Returns the index
  /// of the next step to draw.
  size_t draw(const Steps& steps, size_t first, Extent image, uint64_t seed);

  /// After the ops so far.
  Extent size() const { return size_; }
  void add(const Op& op);

  bool tensor = false;  ///< Inside `as_tensor`.
  std::vector<Op> ops;
  std::vector<Erasure> erasures;
  const Callback* callback = nullptr;
  uint64_t callback_seed = 0;

 private:
  Extent size_;
};

}  // namespace headrace::image::steps
