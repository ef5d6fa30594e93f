#include "image/decoder.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "image/codecs/codec.h"
#include "image/codecs/exif.h"
#include "image/resize/resize.h"
#include "image/steps/runner.h"

namespace headrace::image {
namespace {

/// Bounds the filters, whose size follows a side's and not the area.
constexpr uint32_t kMaxImageSide = 1 << 20;

/// The same pixels, counted from the other end of an axis of `extent`.
AxisView mirrored(const AxisView& view, int extent, int outputs) {
  return {extent - view.begin - view.length, view.length, view.scaled_length,
          view.scaled_length - view.output_begin - outputs};
}

/// `room` is how much the image can shrink without a resize having to enlarge it.
int choose_reduction(int64_t room, int max_reduction) {
  int reduction = max_reduction;
  while (reduction > 1 && reduction > room) reduction /= 2;
  return reduction;
}

PixelRows transposed(PixelRows source, int width, int height, Canvas& canvas) {
  constexpr int kTile = 16;
  const PixelRows result = canvas.reset(height, width);
  for (int top = 0; top < height; top += kTile) {
    for (int x = 0; x < width; ++x) {
      for (int y = top; y < std::min(top + kTile, height); ++y) result.row(x)[y] = source.row(y)[x];
    }
  }
  return result;
}

}  // namespace

struct Decoder::Impl {
  Codec& codec_for(std::string_view file) const {
    if (file.starts_with("\xff\xd8\xff")) return *jpeg;
    if (file.starts_with("\x89PNG")) return *png;
    if (file.starts_with("RIFF") && file.size() > 8 && file.substr(8, 4) == "WEBP") return *webp;
    if (file.starts_with("GIF87a") || file.starts_with("GIF89a")) return *gif;
    if (file.starts_with("BM")) return *bmp;
    if (file.empty()) fail(ErrorKind::kInvalidData, "the file is empty");
    fail(ErrorKind::kInvalidData,
         "not a JPEG, PNG, WebP, GIF or BMP file (it starts with '{}'); convert it",
         printable(file.substr(0, 6)));
  }

  void check_size(const ImageInfo& info) const {
    if (info.width == 0 || info.height == 0) {
      fail(ErrorKind::kInvalidData, "an image of {} x {} pixels", info.width, info.height);
    }
    if (uint64_t{info.width} * info.height > transform.max_pixels) {
      fail(ErrorKind::kInvalidData, "{} x {} pixels is past the limit of {}; raise max_pixels",
           info.width, info.height, format_count(transform.max_pixels));
    }
    if (std::max(info.width, info.height) > kMaxImageSide) {
      fail(ErrorKind::kInvalidData, "{} x {} pixels is past the limit of {} on a side", info.width,
           info.height, format_count(kMaxImageSide));
    }
  }

  /// `area` is counted as stored, but along the axes of the upright image, as the result is.
  PixelRows read(Codec& codec, const Rect& area, Orientation turn, int reduction) {
    if (!turn.transpose) return codec.read(area, reduction, canvas);
    const PixelRows stored =
        codec.read({area.y, area.x, area.height, area.width}, reduction, canvas);
    return transposed(stored, area.height, area.width, turned);
  }

  Transform transform;
  std::unique_ptr<steps::Runner> runner;
  std::unique_ptr<Codec> jpeg = make_jpeg_codec();
  std::unique_ptr<Codec> png = make_png_codec();
  std::unique_ptr<Codec> webp = make_webp_codec();
  std::unique_ptr<Codec> gif = make_gif_codec();
  std::unique_ptr<Codec> bmp = make_bmp_codec();
  Canvas canvas;
  Canvas turned;
  Filter x;
  Filter y;
  std::vector<Pixel> scratch;
};

Decoder::Decoder(const Transform& transform) : impl_(std::make_unique<Impl>(Impl{transform})) {
  transform.validate();
  impl_->runner = std::make_unique<steps::Runner>(impl_->transform);
}

Decoder::~Decoder() = default;

void Decoder::decode(Bytes encoded, uint64_t augmentation_seed, const BatchRow& row) {
  const Transform& transform = impl_->transform;
  Codec& codec = impl_->codec_for(text_of(encoded));
  const ImageInfo info = codec.open(encoded);
  impl_->check_size(info);
  const Orientation turn =
      transform.exif_orientation ? find_orientation(codec.metadata()) : Orientation();
  const int width = static_cast<int>(turn.transpose ? info.height : info.width);
  const int height = static_cast<int>(turn.transpose ? info.width : info.height);
  steps::Runner& runner = *impl_->runner;
  runner.draw({width, height}, augmentation_seed);
  const int reduction =
      transform.scaled_decode ? choose_reduction(runner.room_to_reduce(), info.max_reduction) : 1;
  const std::optional<View> plain = runner.plain_view();
  if (!plain) {
    return runner.run(impl_->read(codec, runner.locate(turn, reduction), turn, reduction), row);
  }

  // Mirroring costs nothing: it only reorders a filter.
  const View& view = *plain;
  Filter& x = impl_->x;
  Filter& y = impl_->y;
  x.assign(turn.mirror_x ? mirrored(view.x, width, transform.width) : view.x, transform.width,
           reduction, turn.mirror_x != view.flip);
  y.assign(turn.mirror_y ? mirrored(view.y, height, transform.height) : view.y, transform.height,
           reduction, turn.mirror_y);

  const PixelRows source =
      impl_->read(codec, {x.begin, y.begin, x.length, y.length}, turn, reduction);
  resize({transform, source, x, y, row.of({0, transform.image_bytes()})}, impl_->scratch);
}

}  // namespace headrace::image
