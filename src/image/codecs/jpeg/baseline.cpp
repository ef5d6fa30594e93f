#include "image/codecs/jpeg/baseline.h"

#include <algorithm>

namespace headrace::image::jpeg {
namespace {

/// The pixels that an interpolated component needs on each side: only then can a unit have two
/// blocks.
int margin_of(int blocks, int reduction) { return blocks > 1 && reduction == 1 ? 1 : 0; }

/// The first unit that some pixels of an axis need, and how many.
std::pair<int, int> units_under(int begin, int length, int extent, int blocks, int reduction) {
  const int margin = margin_of(blocks, reduction);
  const int first = std::max(begin * reduction - margin, 0) / (blocks * kBlockSide);
  const int end =
      ceil_div(std::min((begin + length) * reduction + margin, extent), blocks * kBlockSide);
  return {first, end - first};
}

}  // namespace

PixelRows BaselineDecoder::read(const Frame& frame, const Rect& region, int reduction,
                                Canvas& canvas) {
  const auto [left, width] =
      units_under(region.x, region.width, frame.width, frame.blocks_across, reduction);
  const auto [top, height] =
      units_under(region.y, region.height, frame.height, frame.blocks_down, reduction);
  const std::span planes(planes_.data(), frame.component_count);
  Scan::Rows coefficients{};
  for (size_t c = 0; c < planes.size(); ++c) {
    planes[c].start(frame, frame.components[c], {left, top, width, height}, region, reduction);
    coefficients[c] = planes[c].coefficient_rows();
  }
  scan_.start(frame, coefficients);

  const Kernels& kernels = vector_kernels();
  const PixelRows pixels = canvas.reset(round_up(region.width, kGroupWidth), region.height);
  const size_t units_across = ceil_div(frame.width, frame.blocks_across * kBlockSide);
  const int unit_height = frame.blocks_down * kBlockSide / reduction;
  const int bottom = region.y + region.height;
  int y = region.y;
  for (int unit_row = top; unit_row < top + height; ++unit_row) {
    scan_.skip(unit_row == top ? top * units_across + left : units_across - width);
    scan_.decode(width);
    for (Plane& plane : planes) plane.transform(kernels, unit_row);

    const int waiting = unit_row + 1 < top + height ? margin_of(frame.blocks_down, reduction) : 0;
    for (; y < std::min((unit_row + 1) * unit_height - waiting, bottom); ++y) {
      const uint8_t* luma = planes[0].row(kernels, y);
      Pixel* out = pixels.row(y - region.y);
      if (planes.size() == 1) {
        kernels.grey_to_pixels(luma, region.width, out);
      } else {
        kernels.ycc_to_pixels(luma, planes[1].row(kernels, y), planes[2].row(kernels, y),
                              region.width, out);
      }
    }
  }
  return pixels;
}

}  // namespace headrace::image::jpeg
