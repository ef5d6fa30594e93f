#include <algorithm>
#include <utility>

#include "base/random.h"
#include "image/codecs/jpeg/baseline.h"
#include "image/codecs/jpeg/libjpeg.h"
#include "targets.h"

namespace headrace::fuzz {
namespace {

void require_libjpeg_accepts(std::string_view input, const image::Rect& whole) {
  static image::Canvas canvas;
  const auto codec = image::jpeg::make_libjpeg_codec();
  try {
    const image::ImageInfo info = codec->open(bytes_of(input));
    require(std::cmp_equal(info.width, whole.width) && std::cmp_equal(info.height, whole.height),
            "libjpeg finds the same size");
    codec->read(whole, 1, canvas);
  } catch (const Error& error) {
    require(false, error.what());
  }
}

void baseline_jpeg(std::string_view input) {
  const std::optional<image::jpeg::Frame> frame = image::jpeg::parse_baseline(input);
  if (!frame || int64_t{frame->width} * frame->height > 1 << 16) {
    fail(ErrorKind::kInvalidData, "not a small baseline file");
  }
  image::jpeg::require_end_marker(frame->data);
  Random random(input.size());
  const int reduction = random.below(2) == 0 ? 1 : 2 << random.below(3);
  const image::Rect whole{0, 0, ceil_div(frame->width, reduction),
                          ceil_div(frame->height, reduction)};
  static image::Canvas whole_canvas;
  const auto decoder = std::make_unique<image::jpeg::BaselineDecoder>();
  const image::PixelRows all = decoder->read(*frame, whole, reduction, whole_canvas);
  require_libjpeg_accepts(input, {0, 0, frame->width, frame->height});

  const auto below = [&](int bound) { return static_cast<int>(random.below(bound)); };
  const int x = below(whole.width);
  const int y = below(whole.height);
  const image::Rect region{x, y, 1 + below(whole.width - x), 1 + below(whole.height - y)};
  static image::Canvas canvas;
  const image::PixelRows part = decoder->read(*frame, region, reduction, canvas);
  for (int row = 0; row < region.height; ++row) {
    require(std::equal(part.row(row), part.row(row) + region.width, all.row(y + row) + x),
            "a region has the pixels of the whole");
  }
}

}  // namespace

Targets jpeg_targets() { return {{"jpeg", baseline_jpeg}}; }

}  // namespace headrace::fuzz
