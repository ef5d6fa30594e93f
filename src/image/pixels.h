#pragma once

#include <cstdint>

#include "base/buffer.h"

namespace headrace::image {

/// Four bytes in memory: red, green, blue and one that is ignored.
using Pixel = uint32_t;

/// The most pixels that a kernel takes at once. It may read that many past the end of a row.
inline constexpr int kMaxLanes = 16;

struct Rect {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;
};

/// Borrowed rows of pixels.
struct PixelRows {
  Pixel* data = nullptr;
  size_t stride = 0;  ///< In pixels.

  Pixel* row(size_t y) const { return data + y * stride; }
  PixelRows from(size_t x, size_t y) const { return {row(y) + x, stride}; }
};

/// Memory for one decoded image after another.
class Canvas {
 public:
  /// Uninitialised, and valid until the next call.
  PixelRows reset(size_t width, size_t height) {
    constexpr size_t kGranule = 2 * kMiB;
    constexpr size_t kMaxKept = 64 * kMiB;
    const size_t bytes = (width * height + kMaxLanes) * sizeof(Pixel);
    if (bytes > buffer_.size() || (buffer_.size() > kMaxKept && bytes < buffer_.size() / 2)) {
      buffer_ = Buffer();
      buffer_ = Buffer(round_up(bytes, kGranule));
    }
    return {reinterpret_cast<Pixel*>(buffer_.data()), width};
  }

 private:
  Buffer buffer_;
};

}  // namespace headrace::image
