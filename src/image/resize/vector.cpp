// Highway compiles this file once for each instruction set.
#include <cstdlib>
#include <memory>
#include <type_traits>

#include "image/resize/resize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/resize/vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::image::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

void resize_vector(const ResizeJob& job, std::vector<Pixel>& scratch) {
  resize_scalar(job, scratch);
}

void store_vector(const Transform& transform, PixelRows source, std::byte* output) {
  store_image_scalar(transform, source, output);
}

#else

namespace hn = hwy::HWY_NAMESPACE;

using PixelTag = hn::CappedTag<Pixel, kMaxLanes>;
using IndexTag = hn::RebindToSigned<PixelTag>;
using HalfTag = hn::Repartition<uint16_t, PixelTag>;
using Pixels = hn::Vec<PixelTag>;
using Halves = hn::Vec<HalfTag>;

// A pixel is two 16-bit lanes. Their low bytes are summed in `low`, and their high ones in `high`.
HWY_INLINE void accumulate(Pixels pixels, Pixels weights, Halves& low, Halves& high) {
  const HalfTag d;
  const Halves halves = hn::BitCast(d, pixels);
  low = hn::Add(low, hn::MulHigh(hn::ShiftLeft<8>(halves), hn::BitCast(d, weights)));
  high = hn::Add(high, hn::MulHigh(hn::And(halves, hn::Set(d, 0xff00)), hn::BitCast(d, weights)));
}

HWY_INLINE Pixels to_levels(Halves low, Halves high) {
  return hn::BitCast(PixelTag(),
                     hn::Or(hn::ShiftRight<8>(low), hn::And(high, hn::Set(HalfTag(), 0xff00))));
}

/// Blends source rows into the one under output row `y`. A count of zero is taken from the filter;
/// the others let the compiler unroll.
template <int kTaps>
HWY_INLINE void blend_rows(const ResizeJob& job, int y, Pixel* HWY_RESTRICT blended) {
  const PixelTag d;
  const int taps = kTaps != 0 ? kTaps : job.y.taps[y];
  const Pixel* HWY_RESTRICT source = job.source.row(job.y.first[y]);
  const uint32_t* HWY_RESTRICT weights = job.y.weight(0) + y;
  const size_t source_stride = job.source.stride;
  const size_t weight_stride = job.y.first.size();
  const size_t length = job.x.length;
  const Halves bias = hn::Set(HalfTag(), blend_bias(taps));
  for (size_t x = 0; x < length; x += hn::Lanes(d)) {
    Halves low = bias;
    Halves high = bias;
    HWY_UNROLL(4)
    for (int t = 0; t < taps; ++t) {
      accumulate(hn::LoadU(d, source + t * source_stride + x),
                 hn::Set(d, weights[t * weight_stride]), low, high);
    }
    hn::StoreU(to_levels(low, high), d, blended + x);
  }
}

/// How many vectors of source pixels the outputs of one vector start in, at most.
int count_windows(const Filter& filter) {
  const size_t lanes = hn::Lanes(PixelTag());
  size_t spread = 0;
  for (size_t x = 0; x < filter.first.size(); x += lanes) {
    spread = std::max<size_t>(spread, std::abs(filter.first[x + lanes - 1] - filter.first[x]));
  }
  return static_cast<int>(spread / lanes) + 1;
}

/// Blends along a row. Each lane picks its source pixel with a shuffle of neighbouring vectors,
/// which is several times as fast as a gather.
template <int kWindows>
HWY_INLINE void blend_columns(const Filter& filter, int any_windows,
                              const Pixel* HWY_RESTRICT source, Pixel* HWY_RESTRICT row) {
  const PixelTag d;
  const IndexTag di;
  const int lanes = static_cast<int>(hn::Lanes(d));
  const int windows = kWindows != 0 ? kWindows : any_windows;
  const int taps = filter.max_taps;
  const size_t outputs = filter.first.size();
  const int32_t* HWY_RESTRICT first = filter.first.data();
  const uint32_t* HWY_RESTRICT weights = filter.weight(0);
  const Halves bias = hn::Set(HalfTag(), blend_bias(taps));
  for (size_t x = 0; x < outputs; x += lanes) {
    const int base = std::min(first[x], first[x + lanes - 1]);
    const auto offsets = hn::Sub(hn::LoadU(di, first + x), hn::Set(di, base));
    const auto picks = hn::IndicesFromVec(d, hn::And(offsets, hn::Set(di, lanes - 1)));
    Halves low = bias;
    Halves high = bias;
    for (int t = 0; t < taps; ++t) {
      const Pixel* window = source + base + t;
      Pixels pixels = hn::TableLookupLanes(hn::LoadU(d, window), picks);
      HWY_UNROLL(2)
      for (int w = 1; w < windows; ++w) {
        const auto reaches = hn::RebindMask(d, hn::Gt(offsets, hn::Set(di, w * lanes - 1)));
        pixels = hn::IfThenElse(
            reaches, hn::TableLookupLanes(hn::LoadU(d, window + w * lanes), picks), pixels);
      }
      accumulate(pixels, hn::LoadU(d, weights + t * outputs + x), low, high);
    }
    hn::StoreU(to_levels(low, high), d, row + x);
  }
}

/// One channel as float, as uint8_t, or as the uint16_t that holds a bfloat16.
template <typename T, int kChannel>
HWY_INLINE hn::Vec<hn::Rebind<T, PixelTag> > channel(Pixels pixels,
                                                     const Normalization& normalization) {
  const PixelTag d;
  const hn::Rebind<T, PixelTag> out;
  const auto levels =
      hn::BitCast(IndexTag(), hn::And(hn::ShiftRight<8 * kChannel>(pixels), hn::Set(d, 0xff)));
  if constexpr (std::is_same_v<T, uint8_t>) {
    return hn::DemoteTo(out, levels);
  } else {
    const hn::Rebind<float, PixelTag> df;
    const auto values =
        hn::Mul(hn::Sub(hn::ConvertTo(df, levels), hn::Set(df, normalization.offset[kChannel])),
                hn::Set(df, normalization.factor[kChannel]));
    if constexpr (std::is_same_v<T, float>) {
      return values;
    } else {
      const Pixels bits = hn::BitCast(d, values);
      const Pixels odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
      const Pixels rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(d, 0x7fff)), odd));
      return hn::DemoteTo(out, hn::BitCast(IndexTag(), rounded));
    }
  }
}

template <typename T>
HWY_INLINE void store_row_as(const Transform& transform, const Normalization normalization,
                             size_t y, const Pixel* HWY_RESTRICT row, std::byte* image) {
  const hn::Rebind<T, PixelTag> d;
  const size_t width = transform.width;
  const size_t plane = width * transform.height;
  const bool planar = transform.layout == Layout::kNchw;
  T* HWY_RESTRICT output = reinterpret_cast<T*>(image) + y * width * (planar ? 1 : 3);
  for (size_t next = 0; next < width; next += hn::Lanes(d)) {
    const size_t x = std::min(next, width - hn::Lanes(d));  // The last vector may overlap.
    const Pixels pixels = hn::LoadU(PixelTag(), row + x);
    const auto red = channel<T, 0>(pixels, normalization);
    const auto green = channel<T, 1>(pixels, normalization);
    const auto blue = channel<T, 2>(pixels, normalization);
    if (planar) {
      hn::StoreU(red, d, output + x);
      hn::StoreU(green, d, output + plane + x);
      hn::StoreU(blue, d, output + 2 * plane + x);
    } else {
      hn::StoreInterleaved3(red, green, blue, d, output + 3 * x);
    }
  }
}

void store_row(const Transform& transform, const Normalization& normalization, size_t y,
               const Pixel* row, std::byte* image) {
  switch (transform.dtype) {
    case PixelType::kFloat32:
      return store_row_as<float>(transform, normalization, y, row, image);
    case PixelType::kBfloat16:
      return store_row_as<uint16_t>(transform, normalization, y, row, image);
    case PixelType::kUint8:
      return store_row_as<uint8_t>(transform, normalization, y, row, image);
  }
}

void store_vector(const Transform& transform, PixelRows source, std::byte* output) {
  if (transform.width < kMaxLanes) return store_image_scalar(transform, source, output);
  const Normalization normalization(transform);
  for (int y = 0; y < transform.height; ++y) {
    store_row(transform, normalization, y, source.row(y), output);
  }
}

void resize_vector(const ResizeJob& job, std::vector<Pixel>& scratch) {
  if (job.transform.width < kMaxLanes) return resize_scalar(job, scratch);
  const Normalization normalization(job.transform);
  const int windows = count_windows(job.x);
  scratch.resize(job.x.first.size() + job.x.length + job.x.max_taps + (windows + 1) * kMaxLanes);
  void* start = scratch.data();
  size_t room = scratch.size() * sizeof(Pixel);
  auto* row = static_cast<Pixel*>(std::align(kMaxLanes * sizeof(Pixel), 0, start, room));
  Pixel* blended = row + job.x.first.size();

  for (int y = 0; y < job.transform.height; ++y) {
    switch (job.y.taps[y]) {
      case 2:
        blend_rows<2>(job, y, blended);
        break;
      case 3:
        blend_rows<3>(job, y, blended);
        break;
      case 4:
        blend_rows<4>(job, y, blended);
        break;
      default:
        blend_rows<0>(job, y, blended);
    }
    switch (windows) {
      case 1:
        blend_columns<1>(job.x, windows, blended, row);
        break;
      case 2:
        blend_columns<2>(job.x, windows, blended, row);
        break;
      default:
        blend_columns<0>(job.x, windows, blended, row);
    }
    store_row(job.transform, normalization, y, row, job.output);
  }
}

#endif

}  // namespace headrace::image::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::image {

HWY_EXPORT(resize_vector);
HWY_EXPORT(store_vector);

void store_image(const Transform& transform, PixelRows source, std::byte* output) {
  HWY_DYNAMIC_DISPATCH(store_vector)(transform, source, output);
}

void resize(const ResizeJob& job, std::vector<Pixel>& scratch) {
  HWY_DYNAMIC_DISPATCH(resize_vector)(job, scratch);
}

}  // namespace headrace::image
#endif
