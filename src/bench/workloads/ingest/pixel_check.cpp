#include "bench/workloads/ingest/pixel_check.h"

#include <cmath>
#include <vector>

namespace headrace::bench {
namespace {

/// In levels of 255, on average over a probe. It covers the thumbnail's coarse grid.
constexpr double kTolerance = 3;
/// The smallest crop is 5% of the area, less what the grid rounds away.
constexpr int kLeastArea = kThumbnailSide * kThumbnailSide / 25;

/// Gives the mean of any rectangle of a thumbnail at once.
class SummedArea {
 public:
  explicit SummedArea(const Thumbnail& thumbnail) : sums_(size_t{3} * kStride * kStride) {
    const char* level = thumbnail.data();
    for (int channel = 0; channel < 3; ++channel) {
      for (int y = 1; y < kStride; ++y) {
        for (int x = 1, row = 0; x < kStride; ++x) {
          row += static_cast<unsigned char>(*level++);
          sums_[place(channel, y, x)] = sums_[place(channel, y - 1, x)] + row;
        }
      }
    }
  }

  int sum(int channel, int top, int left, int height, int width) const {
    const auto at = [&](int y, int x) { return sums_[place(channel, top + y, left + x)]; };
    return at(height, width) - at(0, width) - at(height, 0) + at(0, 0);
  }

 private:
  static constexpr int kStride = kThumbnailSide + 1;
  static size_t place(int channel, int y, int x) { return (channel * kStride + y) * kStride + x; }

  std::vector<int> sums_;
};

/// `height` and `width` are those of a quadrant.
bool matches(const Probe& levels, const SummedArea& area, int top, int left, int height,
             int width) {
  constexpr double kBudget = kTolerance * std::tuple_size_v<Probe>;
  const double weight = 1.0 / (height * width);
  double straight = 0;
  double mirrored = 0;
  for (int i = 0; i < std::ssize(levels) && std::min(straight, mirrored) <= kBudget; ++i) {
    const double mean =
        weight * area.sum(i / 4, top + i / 2 % 2 * height, left + i % 2 * width, height, width);
    straight += std::abs(mean - levels[i]);
    mirrored += std::abs(mean - levels[i ^ 1]);
  }
  return std::min(straight, mirrored) <= kBudget;
}

}  // namespace

Probe probe_of(const float* planes, int side) {
  Probe probe{};
  const std::array edges{0, (side + 1) / 2, side};
  for (int i = 0; i < std::ssize(probe); ++i) {
    const int row = i / 2 % 2;
    const int column = i % 2;
    for (int y = edges[row]; y < edges[row + 1]; ++y) {
      const float* line = planes + (size_t{1} * (i / 4) * side + y) * side;
      for (int x = edges[column]; x < edges[column + 1]; ++x) probe[i] += line[x];
    }
    probe[i] /= (edges[row + 1] - edges[row]) * (edges[column + 1] - edges[column]);
  }
  return probe;
}

bool could_be_crop_of(const Probe& probe, const Thumbnail& thumbnail) {
  const image::Transform standard;
  Probe levels{};
  for (size_t i = 0; i < probe.size(); ++i) {
    levels[i] = 255 * (probe[i] * standard.std[i / 4] + standard.mean[i / 4]);
  }
  const SummedArea area(thumbnail);
  for (int height = kThumbnailSide / 2; height > 0; --height) {
    for (int width = kThumbnailSide / 2; 4 * height * width >= kLeastArea; --width) {
      const int step = std::min(height, width) < kThumbnailSide / 6 ? 1 : 2;
      for (int top = 0; top + 2 * height <= kThumbnailSide; top += step) {
        for (int left = 0; left + 2 * width <= kThumbnailSide; left += step) {
          if (matches(levels, area, top, left, height, width)) return true;
        }
      }
    }
  }
  return false;
}

}  // namespace headrace::bench
