#include <png.h>

#include <cstring>
#include <new>

#include "base/error.h"
#include "image/codecs/codec.h"
#include "image/codecs/png_metadata.h"

namespace headrace::image {
namespace {

/// Unwinds through libpng's frames, which hold nothing that `png_destroy_read_struct` does not
/// free.
[[noreturn]] void fail_png(png_structp /*png*/, const char* message) {
  fail(ErrorKind::kInvalidData, "not a valid PNG file: {}", message);
}

void read_png_bytes(png_structp png, png_bytep out, size_t length) {
  Bytes& rest = *static_cast<Bytes*>(png_get_io_ptr(png));
  if (length > rest.size())
    fail(ErrorKind::kInvalidData, "the PNG file ends early; is it cut off?");
  std::memcpy(out, rest.data(), length);
  rest = rest.subspan(length);
}

class PngCodec final : public Codec {
 public:
  ~PngCodec() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  ImageInfo open(Bytes file) override {
    file_ = rest_ = file;
    png_destroy_read_struct(&png_, &info_, nullptr);
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail_png,
                                  [](png_structp, const char* /*warning*/) {});
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, &rest_, read_png_bytes);
    // The caller limits the size. Text and profiles are passed over, however long.
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_chunk_malloc_max(png_, 0);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    return {png_get_image_width(png_, info_), png_get_image_height(png_, info_)};
  }

  void read_metadata(Metadata& found) override { found = png_metadata(text_of(file_)); }

  PixelRows read(const Rect& region, int /*reduction*/, Canvas& canvas) override {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_filler(png_, 0, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const size_t height = png_get_image_height(png_, info_);
    const PixelRows rows = canvas.reset(png_get_image_width(png_, info_), height);
    for (size_t i = 0; i < passes * height; ++i) {
      png_read_row(png_, reinterpret_cast<png_bytep>(rows.row(i % height)), nullptr);
    }
    return rows.from(region.x, region.y);
  }

 private:
  Bytes file_;
  Bytes rest_;  ///< What libpng has yet to read.
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

}  // namespace

std::unique_ptr<Codec> make_png_codec() { return std::make_unique<PngCodec>(); }

}  // namespace headrace::image
