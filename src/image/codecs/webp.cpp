#include <webp/decode.h>

#include <cstring>

#include "base/error.h"
#include "image/codecs/codec.h"

namespace headrace::image {
namespace {

[[noreturn]] void fail_invalid() {
  fail(ErrorKind::kInvalidData, "not a valid WebP file; is it cut off?");
}

class WebpCodec final : public Codec {
 public:
  ImageInfo open(Bytes file) override {
    file_ = file;
    if (WebPGetFeatures(data(), file_.size(), &features_) != VP8_STATUS_OK) fail_invalid();
    if (features_.has_animation != 0) {
      fail(ErrorKind::kInvalidData, "an animated WebP file; save one frame of it instead");
    }
    return {static_cast<uint32_t>(features_.width), static_cast<uint32_t>(features_.height)};
  }

  void read_metadata(Metadata& found) override {
    constexpr size_t kFileHeader = 12;
    constexpr size_t kChunkHeader = 8;
    for (size_t at = kFileHeader; at + kChunkHeader <= file_.size();) {
      uint32_t length = 0;
      std::memcpy(&length, &file_[at + 4], sizeof length);
      const std::string_view name = text_of(file_).substr(at, 4);
      const std::string_view content = text_of(file_).substr(at + kChunkHeader, length);
      if (name == "EXIF" && found.exif.empty()) found.exif = content;
      if (name == "XMP " && found.xmp.empty()) found.xmp = content;
      at += kChunkHeader + round_up<size_t>(length, 2);
    }
  }

  PixelRows read(const Rect& region, int /*reduction*/, Canvas& canvas) override {
    const PixelRows rows = canvas.reset(features_.width, features_.height);
    const size_t row_bytes = rows.stride * sizeof(Pixel);
    if (WebPDecodeRGBAInto(data(), file_.size(), reinterpret_cast<uint8_t*>(rows.data),
                           row_bytes * features_.height, static_cast<int>(row_bytes)) == nullptr) {
      fail_invalid();
    }
    return rows.from(region.x, region.y);
  }

 private:
  const uint8_t* data() const { return reinterpret_cast<const uint8_t*>(file_.data()); }

  Bytes file_;
  WebPBitstreamFeatures features_{};
};

}  // namespace

std::unique_ptr<Codec> make_webp_codec() { return std::make_unique<WebpCodec>(); }

}  // namespace headrace::image
