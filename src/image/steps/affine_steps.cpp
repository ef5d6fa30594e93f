#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "image/steps/plan.h"

namespace headrace::image::steps {
namespace {

using Matrix = std::array<double, 6>;

constexpr double kMaxDistance = 1e6;

double radians(double degrees) { return degrees * (std::numbers::pi / 180); }

void check_warp(const Sampling& sampling, const std::optional<Bounds>& center = {}) {
  if (sampling.interpolation > Interpolation::kBicubic) {
    fail(ErrorKind::kUsage, "affine steps take nearest, bilinear or bicubic interpolation");
  }
  for (const double at : center.value_or(Bounds{})) {
    Amount(at).require_within("a centre", -kMaxDistance, kMaxDistance);
  }
}

Bounds middle_of(Extent size) {
  return {static_cast<double>(size.width) / 2, static_cast<double>(size.height) / 2};
}

/// Sets the offsets, so that the point `from` of the result shows the source's point `to`.
Matrix pinned(Matrix m, Bounds from, Bounds to) {
  m[2] = to[0] - (m[0] * from[0] + m[1] * from[1]);
  m[5] = to[1] - (m[3] * from[0] + m[4] * from[1]);
  return m;
}

void add_warp(Plan& plan, const Matrix& matrix, Extent size, const Sampling& sampling) {
  if (matrix == Matrix{1, 0, 0, 0, 1, 0} && size == plan.size()) return;
  plan.add(op::Warp{matrix, size, sampling, plan.tensor});
}

/// Pillow's rule: whole pixels around where the matrix takes the corners.
int64_t expanded_side(const double* row, Extent size) {
  const double across = row[0] * static_cast<double>(size.width);
  const double down = row[1] * static_cast<double>(size.height);
  const auto [low, high] = std::minmax({0.0, across, down, across + down});
  return static_cast<int64_t>(std::ceil(high + row[2]) - std::floor(low + row[2]));
}

}  // namespace

Step rotate(const Amount& degrees, Sampling sampling, bool expand, std::optional<Bounds> center) {
  check_warp(sampling, center);
  return {[=](Plan& plan, uint64_t seed) {
    Random random(seed);
    const double angle = radians(std::fmod(degrees(random), 360));
    // Rounded so that right angles are exact.
    const double cosine = std::round(std::cos(angle) * 1e15) / 1e15;
    const double sine = std::round(std::sin(angle) * 1e15) / 1e15;
    Extent size = plan.size();
    const Bounds pivot = center.value_or(middle_of(size));
    Matrix m = pinned({cosine, -sine, 0, sine, cosine, 0}, pivot, pivot);
    if (expand) {
      const Extent grown = cosine == 0 && !center
                               ? Extent{size.height, size.width}
                               : Extent{expanded_side(&m[0], size), expanded_side(&m[3], size)};
      m = pinned(m, middle_of({grown.width - size.width, grown.height - size.height}),
                 {m[2], m[5]});
      size = grown;
    }
    add_warp(plan, m, size, sampling);
  }};
}

Step shear(Axis axis, const Amount& slope, Sampling sampling) {
  check_warp(sampling);
  slope.require_within("a shear's slope", -100, 100);
  return {[=](Plan& plan, uint64_t seed) {
    Random random(seed);
    Matrix m{1, 0, 0, 0, 1, 0};
    m[axis == Axis::kX ? 1 : 3] = slope(random);
    add_warp(plan, m, plan.size(), sampling);
  }};
}

Step translate(Axis axis, const Amount& distance, bool relative, bool whole, Sampling sampling) {
  check_warp(sampling);
  const double limit = relative ? 100 : kMaxDistance;
  distance.require_within("a translation", -limit, limit);
  return {[=](Plan& plan, uint64_t seed) {
    Random random(seed);
    const int64_t side = axis == Axis::kX ? plan.size().width : plan.size().height;
    const double pixels = distance(random) * static_cast<double>(relative ? side : 1);
    Matrix m{1, 0, 0, 0, 1, 0};
    // In single precision, as torchvision has it, a product that should be whole is.
    m[axis == Axis::kX ? 2 : 5] = whole ? -std::trunc(static_cast<float>(pixels)) : -pixels;
    add_warp(plan, m, plan.size(), sampling);
  }};
}

Step affine(const Amount& degrees, const std::array<Amount, 2>& shift, const Amount& scale,
            const std::array<Amount, 2>& shear, Sampling sampling, std::optional<Bounds> center) {
  check_warp(sampling, center);
  scale.require_within("an affine step's scale", 1e-2, 1e2);
  for (size_t i = 0; i < 2; ++i) {
    shift[i].require_within("an affine step's shift", -1, 1);
    shear[i].require_within("an affine step's shear", -85, 85);
  }
  return {[=](Plan& plan, uint64_t seed) {
    Random random(seed);
    const Extent size = plan.size();
    const double angle = radians(std::fmod(degrees(random), 360));
    const double right = std::rint(shift[0](random) * static_cast<double>(size.width));
    const double down = std::rint(shift[1](random) * static_cast<double>(size.height));
    const double zoom = scale(random);
    const double slope_x = std::tan(radians(shear[0](random)));
    const double slope_y = std::tan(radians(shear[1](random)));
    // Undoes the rotation, then the shear along y, then that along x.
    const double cosine = std::cos(angle) / zoom;
    const double sine = std::sin(angle) / zoom;
    const double m3 = slope_y * cosine - sine;
    const double m4 = slope_y * sine + cosine;
    const Bounds pivot = center.value_or(middle_of(size));
    add_warp(plan,
             pinned({cosine + slope_x * m3, sine + slope_x * m4, 0, m3, m4, 0},
                    {pivot[0] + right, pivot[1] + down}, pivot),
             size, sampling);
  }};
}

}  // namespace headrace::image::steps
