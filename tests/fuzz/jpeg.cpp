#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>

// libjpeg's headers need <cstdio> first.
// clang-format off
#include <jpeglib.h>
// clang-format on

#include "base/random.h"
#include "image/codecs/jpeg/baseline.h"
#include "image/codecs/jpeg/libjpeg.h"
#include "targets.h"

namespace headrace::fuzz {
namespace {

image::PixelRows require_libjpeg_accepts(std::string_view input, const image::Rect& whole) {
  static image::Canvas canvas;
  const auto codec = image::jpeg::make_libjpeg_codec();
  try {
    const image::ImageInfo info = codec->open(bytes_of(input));
    require(std::cmp_equal(info.width, whole.width) && std::cmp_equal(info.height, whole.height),
            "libjpeg finds the same size");
    return codec->read(whole, 1, canvas);
  } catch (const Error& error) {
    require(false, error.what());
    return {};
  }
}

/// Whether the coefficients of a file that libjpeg accepts are too small to overflow any inverse
/// DCT. The pixels of the others depend on the processor, even in libjpeg.
bool cannot_overflow(std::string_view input) {
  constexpr int64_t kMaxBlockSum = 2000;
  jpeg_error_mgr errors{};
  jpeg_decompress_struct info{.err = jpeg_std_error(&errors)};
  errors.emit_message = [](j_common_ptr, int) {};
  errors.error_exit = [](j_common_ptr) { fail(ErrorKind::kInvalidData, "damage after the scan"); };
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(
      &info, jpeg_destroy_decompress);
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(input.data()), input.size());
  jpeg_read_header(&info, TRUE);
  jvirt_barray_ptr* planes = jpeg_read_coefficients(&info);
  if (info.input_scan_number > 1) return false;
  for (int c = 0; c < info.num_components; ++c) {
    const jpeg_component_info& component = info.comp_info[c];
    for (JDIMENSION y = 0; y < component.height_in_blocks; ++y) {
      const JBLOCKROW row = *info.mem->access_virt_barray(reinterpret_cast<j_common_ptr>(&info),
                                                          planes[c], y, 1, FALSE);
      for (JDIMENSION x = 0; x < component.width_in_blocks; ++x) {
        int64_t sum = 0;
        for (int i = 0; i < DCTSIZE2; ++i) {
          sum += int64_t{std::abs(row[x][i])} * component.quant_table->quantval[i];
        }
        if (sum > kMaxBlockSum) return false;
      }
    }
  }
  return true;
}

bool same_pixels(image::PixelRows a, image::PixelRows b, const image::Rect& size) {
  for (int y = 0; y < size.height; ++y) {
    if (!std::equal(a.row(y), a.row(y) + size.width, b.row(y))) return false;
  }
  return true;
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
  const image::PixelRows theirs =
      require_libjpeg_accepts(input, {0, 0, frame->width, frame->height});

  const auto below = [&](int bound) { return static_cast<int>(random.below(bound)); };
  const int x = below(whole.width);
  const int y = below(whole.height);
  const image::Rect region{x, y, 1 + below(whole.width - x), 1 + below(whole.height - y)};
  static image::Canvas canvas;
  const image::PixelRows part = decoder->read(*frame, region, reduction, canvas);
  require(same_pixels(part, all.from(x, y), region), "a region has the pixels of the whole");
  // Fill bytes inside the data make libjpeg decode a unit twice, and keep parts of both.
  const bool filled = frame->data.find(std::string_view("\xff\xff\0", 3)) != std::string_view::npos;
  if (reduction == 1 && !filled && !same_pixels(all, theirs, whole)) {
    require(!cannot_overflow(input), "the pixels are libjpeg's");
  }
}

}  // namespace

Targets jpeg_targets() { return {{"jpeg", baseline_jpeg}}; }

}  // namespace headrace::fuzz
