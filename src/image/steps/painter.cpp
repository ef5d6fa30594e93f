#include "image/steps/painter.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/units.h"
#include "image/steps/filter_kernels.h"

namespace headrace::image::steps {
namespace {

/// Past this many, what the kernels lose in rounding each product could add up to half a level.
constexpr int kMaxRoundedTaps = 128;

constexpr GreyRule kPillowGrey{{19595.0F / 65536, 38470.0F / 65536, 7471.0F / 65536}, 0.5F};
constexpr GreyRule kTensorGrey{{0.2989F, 0.587F, 0.114F}, 0};

Pixel to_pixel(Color color) { return color[0] | color[1] << 8 | color[2] << 16; }

/// Output `i` of `weights`, over source pixels that lie `stride` apart and are xored with `mask`.
Pixel filter_exactly(const Weights& weights, int i, const Pixel* source, size_t stride,
                     Pixel mask) {
  std::array<int, 3> sums{};
  for (int t = 0; t < weights.taps; ++t) {
    const Pixel pixel = source[(weights.first[i] + t) * stride] ^ mask;
    const int weight = static_cast<int16_t>(weights.of(i)[t]);
    for (int c = 0; c < 3; ++c) sums[c] += static_cast<int>(pixel >> 8 * c & 0xff) * weight;
  }
  Color color{};
  for (int c = 0; c < 3; ++c) {
    color[c] = std::clamp((sums[c] + Weights::kOne / 2) / Weights::kOne, 0, 255);
  }
  return to_pixel(color);
}

using Counts = std::array<uint32_t, 256>;
using LevelTable = std::array<uint8_t, 256>;

/// Replaces the levels of each channel by a table that `fill` makes from their counts. It is given
/// the lowest and highest level, and a table that changes nothing.
template <typename Fill>
void map_by_counts(Image image, Fill fill) {
  const std::span pixels(image.data, image.size());
  // Neighbours are often equal, and counting them apart saves waiting for the last increment.
  std::array<std::array<Counts, 3>, 2> counts{};
  for (size_t i = 0; i < pixels.size(); ++i) {
    const Pixel pixel = pixels[i];
    ++counts[i % 2][0][pixel & 0xff];
    ++counts[i % 2][1][pixel >> 8 & 0xff];
    ++counts[i % 2][2][pixel >> 16 & 0xff];
  }
  std::array<LevelTable, 3> tables{};
  for (size_t c = 0; c < 3; ++c) {
    int low = 255;
    int high = 0;
    for (int level = 0; level < 256; ++level) {
      tables[c][level] = level;
      counts[0][c][level] += counts[1][c][level];
      if (counts[0][c][level] == 0) continue;
      low = std::min(low, level);
      high = level;
    }
    if (low < high) fill(counts[0][c], low, high, tables[c]);
  }
  for (Pixel& pixel : pixels) {
    pixel = to_pixel(
        {tables[0][pixel & 0xff], tables[1][pixel >> 8 & 0xff], tables[2][pixel >> 16 & 0xff]});
  }
}

/// Without the ends that are too faint to count.
void fill_gaussian(std::vector<float>& kernel, int taps, double sigma) {
  constexpr double kReach = 4;  // In deviations.
  const int reach = std::min(taps / 2, static_cast<int>(kReach * sigma));
  kernel.resize(2 * reach + 1);
  for (int t = -reach; t <= reach; ++t) {
    kernel[t + reach] = static_cast<float>(std::exp(-0.5 * t * t / (sigma * sigma)));
  }
}

}  // namespace

void Painter::check(Extent size) const {
  // The kernels count pixels in 32 bits.
  const uint64_t limit = std::min<uint64_t>(max_pixels_, INT32_MAX - kMaxLanes);
  if (static_cast<uint64_t>(size.width * size.height) <= limit) return;
  fail(ErrorKind::kInvalidData,
       "the steps make {} x {} pixels of it, past the limit of {}; raise max_pixels", size.width,
       size.height, format_count(limit));
}

Image Painter::fresh(Extent size) {
  check(size);
  return {canvases_[++turn_ % 2].reset(size.width, size.height).data, static_cast<int>(size.width),
          static_cast<int>(size.height)};
}

// Across first and clipped in between, as in Pillow: with sharp edges the order shows.
void Painter::filter(PixelRows source, const Weights& x, const Weights& y) {
  check({x.outputs, y.length});
  const PixelRows middle = canvases_[++turn_ % 2].reset(round_up(x.outputs, kMaxLanes), y.length);
  if (x.taps <= kMaxRoundedTaps) {
    filter_across(source, x, y.length, middle, band_);
  } else {
    for (int row = 0; row < y.length; ++row) {
      for (int i = 0; i < x.outputs; ++i) {
        middle.row(row)[i] = filter_exactly(x, i, source.row(row), 1, 0) ^ kCentred;
      }
    }
  }
  image_ = fresh({x.outputs, y.outputs});
  if (y.taps <= kMaxRoundedTaps) return filter_down(middle, y, x.outputs, image_.rows());
  for (int row = 0; row < y.outputs; ++row) {
    for (int i = 0; i < x.outputs; ++i) {
      image_.rows().row(row)[i] = filter_exactly(y, row, middle.data + i, middle.stride, kCentred);
    }
  }
}

void Painter::assign(const uint8_t* rgb, Size size) {
  if (std::min(size.width, size.height) < 1) {
    fail(ErrorKind::kInvalidData, "a step gave {} x {} pixels", size.width, size.height);
  }
  image_ = fresh({size.width, size.height});
  for (Pixel& pixel : std::span(image_.data, image_.size())) {
    pixel = to_pixel({rgb[0], rgb[1], rgb[2]});
    rgb += 3;
  }
}

void Painter::apply(std::span<const Op> ops) {
  while (!ops.empty()) {
    const size_t count = ops.size();
    const Mapping mapping = take_mapping(ops, {image_.width, image_.height});
    if (ops.size() < count) {
      check({mapping.x.outputs, mapping.y.outputs});
      x_.assign(mapping.x, mapping, {image_.width});
      y_.assign(mapping.y, mapping, {image_.height});
      filter(image_.rows().from(x_.begin, y_.begin), x_, y_);
      continue;
    }
    std::visit(
        [this](const auto& op) {
          if constexpr (requires(Painter& painter) { painter.paint(op); }) paint(op);
        },
        ops.front());
    ops = ops.subspan(1);
  }
}

void Painter::paint(const op::Pad& pad) {
  const Image source = std::exchange(image_, fresh(pad.size));
  const Border border = pad.padding.border;
  if (border == Border::kConstant) {
    std::fill_n(image_.data, image_.size(), to_pixel(pad.padding.fill));
    for (int y = 0; y < source.height; ++y) {
      std::copy_n(source.rows().row(y), source.width, image_.rows().row(pad.top + y) + pad.left);
    }
    return;
  }
  for (int y = 0; y < image_.height; ++y) {
    const Pixel* from = source.rows().row(fold_inside(y - pad.top, source.height, border));
    Pixel* to = image_.rows().row(y);
    for (int x = 0; x < image_.width; ++x) {
      to[x] = from[fold_inside(x - pad.left, source.width, border)];
    }
  }
}

void Painter::paint(const op::Warp& warp) {
  const Image source = std::exchange(image_, fresh(warp.size));
  std::array<double, 6> m = warp.matrix;
  double reach = 0;
  for (double* row : {&m[0], &m[3]}) {
    row[2] += (row[0] + row[1]) / 2;
    reach = std::max(reach, std::abs(row[0]) * (image_.width + kMaxLanes) +
                                std::abs(row[1]) * image_.height + std::abs(row[2]) + 2);
  }
  const Interpolation interpolation = warp.sampling.interpolation;
  const bool nearest = interpolation <= Interpolation::kNearestExact;
  // Pillow's own precision decides which pixel is nearest in a tie.
  const bool like_pillow = nearest && !warp.tensor && (m[1] != 0 || m[3] != 0);
  const int bits = std::min(like_pillow ? 16 : 24, 29 - std::ilogb(reach));
  if (bits < 8) {
    fail(ErrorKind::kInvalidData, "{} x {} pixels is too long for an affine step; resize it first",
         source.width, source.height);
  }
  const auto taps = [&](double x, double y, double offset) {
    const bool on_centres =
        x == std::rint(x) && y == std::rint(y) && offset - std::floor(offset) == 0.5;
    if (nearest || on_centres) return 1;
    return interpolation == Interpolation::kBilinear ? 2 : 4;
  };
  const int fading = warp.sampling.fill ? 2 : 1;
  WarpJob job{.source = source,
              .result = image_,
              .matrix = {},
              .fraction_bits = bits,
              .taps_x = taps(m[0], m[1], m[2]),
              .taps_y = taps(m[3], m[4], m[5]),
              .fill = to_pixel(warp.sampling.fill.value_or(Color{})),
              .fading = 0,
              .rounding = warp.tensor ? 0.5F : 1e-3F};
  if (warp.tensor && job.taps_x * job.taps_y > 1) job.fading = fading;
  for (size_t i = 0; i < m.size(); ++i) {
    job.matrix[i] = static_cast<int32_t>(std::floor(std::ldexp(m[i], bits) + 0.5));
  }
  kernels().warp(job);
}

void Painter::paint(const op::Enhance& enhance) {
  const GreyRule rule = enhance.tensor ? kTensorGrey : kPillowGrey;
  switch (enhance.from) {
    case op::Enhance::From::kBlack:
      return kernels().enhance_from_level(image_, 0, enhance.factor);
    case op::Enhance::From::kGrey:
      return kernels().enhance_from_grey(image_, rule, enhance.factor);
    case op::Enhance::From::kMeanGrey: {
      double mean = static_cast<double>(kernels().sum_grey(image_, rule)) /
                    static_cast<double>(image_.size());
      if (!enhance.tensor) mean = std::round(mean);
      return kernels().enhance_from_level(image_, static_cast<float>(mean), enhance.factor);
    }
    case op::Enhance::From::kSmooth: {
      const Image source = std::exchange(image_, fresh({image_.width, image_.height}));
      kernels().enhance_from_smooth(source, enhance.factor, image_);
      for (int y = 0; y < source.height; ++y) {
        const int step = y == 0 || y == source.height - 1 ? 1 : std::max(source.width - 1, 1);
        for (int x = 0; x < source.width; x += step) {
          image_.rows().row(y)[x] = source.rows().row(y)[x];
        }
      }
    }
  }
}

void Painter::paint(const op::Hue& hue) { kernels().turn_hue(image_, hue); }

void Painter::paint(const op::Levels& levels) { kernels().map_levels(image_, levels); }

void Painter::paint(const op::Autocontrast& /*autocontrast*/) {
  map_by_counts(image_, [](const Counts& /*counts*/, int low, int high, LevelTable& table) {
    const double scale = 255.0 / (high - low);
    for (int level = low; level <= high; ++level) {
      table[level] = static_cast<uint8_t>(level * scale - low * scale);
    }
  });
}

void Painter::paint(const op::Equalize& /*equalize*/) {
  map_by_counts(image_, [this](const Counts& counts, int low, int high, LevelTable& table) {
    const uint64_t step = (image_.size() - counts[high]) / 255;
    uint64_t below = step / 2;
    for (int level = low; level <= high && step > 0; below += counts[level++]) {
      table[level] = std::min<uint64_t>(below / step, 255);
    }
  });
}

void Painter::convolve(std::span<const float> across, std::span<const float> down, Border border) {
  if (across.size() == 1 && down.size() == 1) return;
  x_.assign(across, image_.width, border);
  y_.assign(down, image_.height, border);
  filter(image_.rows(), x_, y_);
}

void Painter::paint(const op::GaussianBlur& blur) {
  fill_gaussian(kernels_[0], blur.kernel.width, blur.sigma);
  fill_gaussian(kernels_[1], blur.kernel.height, blur.sigma);
  convolve(kernels_[0], kernels_[1], Border::kReflect);
}

// Each box has whole taps and a fraction at both ends, which give it a third of the variance:
// Gwosdek et al., "Theoretical foundations of Gaussian convolution by extended box filtering".
void Painter::paint(const op::BoxBlur& blur) {
  constexpr int kPasses = 3;
  const double variance = blur.sigma * blur.sigma / kPasses;
  const double whole = std::floor((std::sqrt(12 * variance + 1) - 1) / 2);
  const double fraction = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) /
                          (6 * (variance - (whole + 1) * (whole + 1)));
  std::vector<float>& box = kernels_[0];
  box.assign(2 * static_cast<size_t>(whole) + 3, 1);
  box.front() = box.back() = static_cast<float>(fraction);
  for (int pass = 0; pass < kPasses; ++pass) convolve(box, box, Border::kEdge);
}

}  // namespace headrace::image::steps
