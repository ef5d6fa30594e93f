#include "image/decoder.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "image/codecs/codec.h"
#include "image/codecs/exif.h"
#include "image/resize/resize.h"

namespace headrace::image {
namespace {

/// Bounds the filters, whose size follows a side's and not the area.
constexpr uint32_t kMaxImageSide = 1 << 20;

/// The same pixels, counted from the other end of an axis of `extent`.
AxisView mirrored(const AxisView& view, int extent, int outputs) {
  return {extent - view.begin - view.length, view.length, view.scaled_length,
          view.scaled_length - view.output_begin - outputs};
}

/// The most that the image can shrink without the resize having to enlarge it.
int choose_reduction(const View& view, int max_reduction) {
  const int64_t room =
      std::min(view.x.length / view.x.scaled_length, view.y.length / view.y.scaled_length);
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

  Transform transform;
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
}

Decoder::~Decoder() = default;

View Decoder::decode(Bytes encoded, uint64_t augmentation_seed, std::byte* output) {
  const Transform& transform = impl_->transform;
  Codec& codec = impl_->codec_for(text_of(encoded));
  const ImageInfo info = codec.open(encoded);
  impl_->check_size(info);
  const Orientation turn =
      transform.exif_orientation ? find_orientation(codec.metadata()) : Orientation();
  const int width = static_cast<int>(turn.transpose ? info.height : info.width);
  const int height = static_cast<int>(turn.transpose ? info.width : info.height);
  const View view = choose_view(transform, width, height, augmentation_seed);

  // Mirroring costs nothing: it only reorders a filter.
  const int reduction = transform.scaled_decode ? choose_reduction(view, info.max_reduction) : 1;
  Filter& x = impl_->x;
  Filter& y = impl_->y;
  x.assign(turn.mirror_x ? mirrored(view.x, width, transform.width) : view.x, transform.width,
           reduction, turn.mirror_x != view.flip);
  y.assign(turn.mirror_y ? mirrored(view.y, height, transform.height) : view.y, transform.height,
           reduction, turn.mirror_y);

  const Rect region = turn.transpose ? Rect{y.begin, x.begin, y.length, x.length}
                                     : Rect{x.begin, y.begin, x.length, y.length};
  PixelRows source = codec.read(region, reduction, impl_->canvas);
  if (turn.transpose) source = transposed(source, region.width, region.height, impl_->turned);
  resize({transform, source, x, y, output}, impl_->scratch);
  return view;
}

}  // namespace headrace::image
