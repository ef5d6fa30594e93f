#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "image/codecs/codec.h"

namespace headrace::image {
namespace {

[[noreturn]] void fail_gif(int code) {
  const char* cause = GifErrorString(code);
  fail(ErrorKind::kInvalidData, "not a valid GIF file ({}); is it cut off?",
       cause != nullptr ? cause : "it has no image");
}

/// Without a table, an index is a level of grey.
std::array<Pixel, 256> gif_palette(const ColorMapObject* table) {
  std::array<Pixel, 256> palette{};
  for (int i = 0; i < (table != nullptr ? table->ColorCount : 256); ++i) {
    const auto level = static_cast<GifByteType>(i);
    const GifColorType color =
        table != nullptr ? table->Colors[i] : GifColorType{level, level, level};
    std::memcpy(&palette[i], &color, sizeof color);
  }
  return palette;
}

/// Gives the first frame as Pillow does: on a screen that is widened to hold it, and filled with
/// the transparent colour or else the palette's first.
class GifCodec final : public Codec {
 public:
  ImageInfo open(Bytes file) override {
    unread_ = file;
    int code = 0;
    gif_.reset(DGifOpen(this, read_input, &code));
    if (!gif_) fail_gif(code);
    fill_ = 0;
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    while (record != IMAGE_DESC_RECORD_TYPE) {
      skip_stray_bytes();
      check(DGifGetRecordType(gif_.get(), &record));
      if (record == TERMINATE_RECORD_TYPE) fail_gif(0);
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageDesc(gif_.get()));
    const GifImageDesc& frame = gif_->Image;
    if (frame.Width <= 0 || frame.Height <= 0) fail_gif(0);
    return {static_cast<uint32_t>(std::max(gif_->SWidth, frame.Left + frame.Width)),
            static_cast<uint32_t>(std::max(gif_->SHeight, frame.Top + frame.Height))};
  }

  PixelRows read(const Rect& region, int /*reduction*/, Canvas& canvas) override {
    const GifImageDesc& frame = gif_->Image;
    const auto palette = gif_palette(frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap);
    const PixelRows rows = canvas.reset(region.width, region.height);
    std::fill_n(rows.data, rows.stride * region.height, palette[fill_]);

    const int left = std::max(frame.Left, region.x);
    const int right = std::min(frame.Left + frame.Width, region.x + region.width);
    std::vector<GifPixelType> line(frame.Width);
    const auto read_pass = [&](int first, int step) {
      for (int y = frame.Top + first; y < frame.Top + frame.Height; y += step) {
        check(DGifGetLine(gif_.get(), line.data(), frame.Width));
        if (y < region.y || y >= region.y + region.height) continue;
        Pixel* row = rows.row(y - region.y);
        for (int x = left; x < right; ++x) row[x - region.x] = palette[line[x - frame.Left]];
      }
    };
    read_pass(0, frame.Interlace ? 8 : 1);
    for (int step = 8; frame.Interlace && step > 1; step /= 2) read_pass(step / 2, step);
    return rows;
  }

 private:
  struct Close {
    void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
  };

  static int read_input(GifFileType* gif, GifByteType* destination, int wanted) {
    Bytes& unread = static_cast<GifCodec*>(gif->UserData)->unread_;
    const size_t count = std::min<size_t>(wanted, unread.size());
    std::memcpy(destination, unread.data(), count);
    unread = unread.subspan(count);
    return static_cast<int>(count);
  }

  void check(int status) const {
    if (status != GIF_OK) fail_gif(gif_->Error);
  }

  /// Some writers pad between records, which giflib refuses.
  void skip_stray_bytes() {
    unread_ = unread_.subspan(std::min(text_of(unread_).find_first_of("!,;"), unread_.size()));
  }

  void read_extension() {
    int kind = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif_.get(), &kind, &block));
    GraphicsControlBlock control{};
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      fill_ = std::max(control.TransparentColor, 0);
    }
    while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  Bytes unread_;
  std::unique_ptr<GifFileType, Close> gif_;
  int fill_ = 0;
};

}  // namespace

std::unique_ptr<Codec> make_gif_codec() { return std::make_unique<GifCodec>(); }

}  // namespace headrace::image
