#pragma once

#include <memory>

#include "base/bytes.h"
#include "image/transform.h"

namespace headrace::image {

/// Turns JPEG, PNG, WebP, GIF and BMP files into rows of a batch; the content decides which. It
/// keeps its working memory between images, and serves one thread at a time.
class Decoder {
 public:
  explicit Decoder(const Transform& transform);
  ~Decoder();

  /// Fills the `Transform::image_bytes()` at `output`. Throws kInvalidData for a file that is
  /// empty, cut off, corrupt or past the pixel limit; the caller adds its name.
  void decode(Bytes encoded, uint64_t augmentation_seed, std::byte* output) {
    decode(encoded, augmentation_seed, BatchRow{output});
  }
  void decode(Bytes encoded, uint64_t augmentation_seed, const BatchRow& row);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace::image
