#include <spng.h>

#include <new>

#include "base/error.h"
#include "image/codecs/codec.h"
#include "image/codecs/png_metadata.h"

namespace headrace::image {
namespace {

/// For text and profiles, which may be compressed.
constexpr size_t kMaxMetadataBytes = 64 * kMiB;

void check(int status) {
  if (status == SPNG_IO_EOF)
    fail(ErrorKind::kInvalidData, "the PNG file ends early; is it cut off?");
  if (status != 0) fail(ErrorKind::kInvalidData, "not a valid PNG file: {}", spng_strerror(status));
}

class PngCodec final : public Codec {
 public:
  ImageInfo open(Bytes file) override {
    file_ = file;
    context_.reset(spng_ctx_new(0));
    if (!context_) throw std::bad_alloc();
    check(spng_set_chunk_limits(context_.get(), kMaxMetadataBytes, kMaxMetadataBytes));
    check(spng_set_png_buffer(context_.get(), file.data(), file.size()));
    check(spng_get_ihdr(context_.get(), &header_));
    return {header_.width, header_.height};
  }

  Metadata metadata() override { return png_metadata(text_of(file_)); }

  PixelRows read(const Rect& region, int /*reduction*/, Canvas& canvas) override {
    const PixelRows rows = canvas.reset(header_.width, header_.height);
    check(spng_decode_image(context_.get(), rows.data, rows.stride * header_.height * sizeof(Pixel),
                            SPNG_FMT_RGBA8, 0));
    return rows.from(region.x, region.y);
  }

 private:
  Bytes file_;
  std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)> context_{nullptr, spng_ctx_free};
  spng_ihdr header_{};
};

}  // namespace

std::unique_ptr<Codec> make_png_codec() { return std::make_unique<PngCodec>(); }

}  // namespace headrace::image
