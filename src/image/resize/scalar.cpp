#include "image/resize/resize.h"

namespace headrace::image {
namespace {

/// Output `i` of `filter`, over source pixels that lie `stride` apart.
Pixel blend(const Filter& filter, int i, int bias, const Pixel* source, size_t stride) {
  Pixel result = 0;
  for (int shift = 0; shift < 24; shift += 8) {
    uint32_t sum = bias;
    for (int t = 0; t < filter.taps[i]; ++t) {
      const uint32_t level = source[(filter.first[i] + t) * stride] >> shift & 0xff;
      sum += level * (filter.weight(t)[i] & 0xffff) >> 8;
    }
    result |= sum >> 8 << shift;
  }
  return result;
}

void store(const Transform& transform, const Normalization& normalization, size_t position,
           Pixel pixel, std::byte* output) {
  const size_t plane = static_cast<size_t>(transform.height) * transform.width;
  for (size_t c = 0; c < 3; ++c) {
    const size_t at = transform.layout == Layout::kNchw ? c * plane + position : position * 3 + c;
    const uint8_t level = pixel >> (8 * c);
    const float value =
        (static_cast<float>(level) - normalization.offset[c]) * normalization.factor[c];
    if (transform.dtype == PixelType::kUint8) {
      reinterpret_cast<uint8_t*>(output)[at] = level;
    } else if (transform.dtype == PixelType::kBfloat16) {
      reinterpret_cast<uint16_t*>(output)[at] = to_bfloat16(value);
    } else {
      reinterpret_cast<float*>(output)[at] = value;
    }
  }
}

}  // namespace

void resize_scalar(const ResizeJob& job, std::vector<Pixel>& scratch) {
  const Normalization normalization(job.transform);
  scratch.resize(job.x.length);
  size_t position = 0;
  for (int y = 0; y < job.transform.height; ++y) {
    for (int x = 0; x < job.x.length; ++x) {
      scratch[x] =
          blend(job.y, y, blend_bias(job.y.taps[y]), job.source.data + x, job.source.stride);
    }
    for (int x = 0; x < job.transform.width; ++x) {
      store(job.transform, normalization, position++,
            blend(job.x, x, blend_bias(job.x.max_taps), scratch.data(), 1), job.output);
    }
  }
}

void store_image_scalar(const Transform& transform, PixelRows source, std::byte* output) {
  const Normalization normalization(transform);
  size_t position = 0;
  for (int y = 0; y < transform.height; ++y) {
    for (int x = 0; x < transform.width; ++x) {
      store(transform, normalization, position++, source.row(y)[x], output);
    }
  }
}

}  // namespace headrace::image
