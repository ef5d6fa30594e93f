#pragma once

#include <memory>

#include "base/bytes.h"
#include "image/codecs/exif.h"
#include "image/pixels.h"

namespace headrace::image {

struct ImageInfo {
  uint32_t width = 0;
  uint32_t height = 0;
  int max_reduction = 1;  ///< `read` can divide the size by any power of two up to this.
};

/// Reads one file format, one image after another. Failures are kInvalidData.
class Codec {
 public:
  virtual ~Codec() = default;

  /// Reads the header, taking no memory that depends on the size. `file` must outlive `read`.
  virtual ImageInfo open(Bytes file) = 0;
  /// Adds what the open file says of its orientation to `found`, which is empty.
  virtual void read_metadata(Metadata& /*found*/) {}
  /// Decodes at least `region` of the open file at 1 / `reduction` of its size, and returns the
  /// rows from the region's corner on. Transparency is dropped.
  virtual PixelRows read(const Rect& region, int reduction, Canvas& canvas) = 0;

  /// `read_metadata`, into memory that is reused.
  const Metadata& metadata() {
    metadata_.exif.clear();
    metadata_.xmp.clear();
    read_metadata(metadata_);
    return metadata_;
  }

 private:
  Metadata metadata_;
};

/// libjpeg reads the live environment when a thread first uses it, which is safe only while nobody
/// sets a variable. This gets that done, for a thread whose starter waits until it has.
void prepare_thread_for_codecs();

std::unique_ptr<Codec> make_jpeg_codec();
std::unique_ptr<Codec> make_png_codec();
std::unique_ptr<Codec> make_webp_codec();
std::unique_ptr<Codec> make_gif_codec();
std::unique_ptr<Codec> make_bmp_codec();

}  // namespace headrace::image
