#include "image/codecs/codec.h"
#include "image/codecs/jpeg/baseline.h"
#include "image/codecs/jpeg/libjpeg.h"
#include "image/codecs/jpeg/markers.h"

namespace headrace::image {
namespace {

/// Decodes ordinary baseline files itself, and leaves the others to libjpeg.
class JpegCodec final : public Codec {
 public:
  ImageInfo open(Bytes file) override {
    frame_ = jpeg::parse_baseline(text_of(file));
    if (!frame_) return libjpeg_->open(file);
    jpeg::require_end_marker(frame_->data);
    return {static_cast<uint32_t>(frame_->width), static_cast<uint32_t>(frame_->height),
            jpeg::kBlockSide};
  }

  void read_metadata(Metadata& found) override {
    if (!frame_) return libjpeg_->read_metadata(found);
    jpeg::read_metadata(*frame_, found);
  }

  PixelRows read(const Rect& region, int reduction, Canvas& canvas) override {
    if (!frame_) return libjpeg_->read(region, reduction, canvas);
    return baseline_.read(*frame_, region, reduction, canvas);
  }

 private:
  std::optional<jpeg::Frame> frame_;
  jpeg::BaselineDecoder baseline_;
  std::unique_ptr<Codec> libjpeg_ = jpeg::make_libjpeg_codec();
};

}  // namespace

void prepare_thread_for_codecs() { jpeg::prepare_thread_for_libjpeg(); }

std::unique_ptr<Codec> make_jpeg_codec() { return std::make_unique<JpegCodec>(); }

}  // namespace headrace::image
