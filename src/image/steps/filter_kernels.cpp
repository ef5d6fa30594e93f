// Highway compiles this file once for each instruction set, and once for plain scalars.
#include "image/steps/filter_kernels.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/steps/filter_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::image::steps::HWY_NAMESPACE {

// Each product of a level and a weight is rounded to 1/128 of a level. The weights' magnitudes add
// up to less than 2, so a sum fits 16 bits.

#if HWY_TARGET == HWY_SCALAR

/// Output `i`, centred. The source's pixels lie `stride` apart, and are centred by `centre`.
Pixel filtered(const Weights& weights, int i, const Pixel* source, size_t stride, Pixel centre) {
  Pixel result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    int sum = 64;
    for (int t = 0; t < weights.taps; ++t) {
      const Pixel pixel = source[(weights.first[i] + t) * stride] ^ centre;
      sum +=
          (static_cast<int8_t>(pixel >> shift) * static_cast<int16_t>(weights.of(i)[t]) + 64) >> 7;
    }
    result |= static_cast<Pixel>(std::clamp(sum >> 7, -128, 127) & 0xff) << shift;
  }
  return result;
}

void across(PixelRows source, const Weights& weights, int rows, PixelRows result,
            Canvas& /*scratch*/) {
  for (int y = 0; y < rows; ++y) {
    for (int x = 0; x < weights.outputs; ++x) {
      result.row(y)[x] = filtered(weights, x, source.row(y), 1, kCentred);
    }
  }
}

void down(PixelRows source, const Weights& weights, int width, PixelRows result) {
  for (int y = 0; y < weights.outputs; ++y) {
    for (int x = 0; x < width; ++x) {
      result.row(y)[x] = filtered(weights, y, source.data + x, source.stride, 0) ^ kCentred;
    }
  }
}

#else

namespace hn = hwy::HWY_NAMESPACE;

/// The pixels of a 128-bit block.
constexpr int kBlock = 4;
/// Filters of up to this many taps get unrolled loops of their own.
constexpr int kUnrolledTaps = 10;

// The transpositions need the number of lanes at compile time.
using PixelTag = hn::CappedTag<Pixel, HWY_HAVE_SCALABLE ? kBlock : kMaxLanes>;
constexpr int kLanes = hn::MaxLanes(PixelTag());
using Pixels = hn::Vec<PixelTag>;
// A pixel is two 16-bit lanes. Their low bytes are summed apart from their high ones.
using SumTag = hn::Repartition<int16_t, PixelTag>;
using Sum = hn::Vec<SumTag>;

HWY_INLINE Pixels load(const Pixel* from) { return hn::LoadU(PixelTag(), from); }
HWY_INLINE Pixels recentred(Pixels pixels) {
  return hn::Xor(pixels, hn::Set(PixelTag(), kCentred));
}
HWY_INLINE Pixels high_bytes(Pixels pixels) {
  return hn::And(pixels, hn::Set(PixelTag(), 0xff00ff00));
}
HWY_INLINE Pixels low_bytes(Pixels pixels) {
  return hn::BitCast(PixelTag(), hn::ShiftLeft<8>(hn::BitCast(SumTag(), pixels)));
}

HWY_INLINE Sum start_sum() { return hn::Set(SumTag(), 64); }

HWY_INLINE Sum added(Sum sum, Pixels bytes, uint32_t weight) {
  const SumTag d;
  return hn::Add(
      sum, hn::MulFixedPoint15(hn::BitCast(d, bytes), hn::BitCast(d, hn::Set(PixelTag(), weight))));
}

/// Doubling moves a sum's level into the upper byte, and saturation clips it.
HWY_INLINE Pixels finish_sum(Sum low, Sum high) {
  const auto lows = hn::BitCast(hn::RebindToUnsigned<SumTag>(), hn::SaturatedAdd(low, low));
  return hn::Or(hn::BitCast(PixelTag(), hn::ShiftRight<8>(lows)),
                high_bytes(hn::BitCast(PixelTag(), hn::SaturatedAdd(high, high))));
}

/// A block from each of `rows[0]`, `rows[kBlock]` and so on.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag d, Pixel* const* rows, int x) {
  if constexpr (hn::MaxLanes(Tag()) == kBlock) {
    return hn::LoadU(d, rows[0] + x);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, load_blocks(half, rows + hn::MaxLanes(half), x),
                       load_blocks(half, rows, x));
  }
}

template <typename Tag>
HWY_INLINE void save_blocks(Tag d, hn::Vec<Tag> pixels, Pixel* const* rows, int x) {
  if constexpr (hn::MaxLanes(Tag()) == kBlock) {
    hn::StoreU(pixels, d, rows[0] + x);
  } else {
    const hn::Half<Tag> half;
    save_blocks(half, hn::LowerHalf(half, pixels), rows, x);
    save_blocks(half, hn::UpperHalf(half, pixels), rows + hn::MaxLanes(half), x);
  }
}

/// Within each block.
HWY_INLINE void transpose(Pixels& a, Pixels& b, Pixels& c, Pixels& d) {
  const PixelTag tag;
  const Pixels ac_low = hn::InterleaveLower(tag, a, c);
  const Pixels ac_high = hn::InterleaveUpper(tag, a, c);
  const Pixels bd_low = hn::InterleaveLower(tag, b, d);
  const Pixels bd_high = hn::InterleaveUpper(tag, b, d);
  a = hn::InterleaveLower(tag, ac_low, bd_low);
  b = hn::InterleaveUpper(tag, ac_low, bd_low);
  c = hn::InterleaveLower(tag, ac_high, bd_high);
  d = hn::InterleaveUpper(tag, ac_high, bd_high);
}

// `across` turns a band of rows on its side, so that a lane is a row and a tap needs no shuffle.
// Each column of the band is then a vector of its low bytes, and one of its high bytes.
using Band = std::array<Pixel*, kLanes>;
constexpr size_t kColumn = 2 * size_t{kLanes};

Band band_at(PixelRows image, int top, int rows) {
  Band band{};
  for (int i = 0; i < kLanes; ++i) band[i] = image.row(std::min(top + i, rows - 1));
  return band;
}

HWY_INLINE void save_column(Pixels pixels, Pixel* column) {
  hn::Store(low_bytes(recentred(pixels)), PixelTag(), column);
  hn::Store(high_bytes(recentred(pixels)), PixelTag(), column + kLanes);
}

void turn_band(const Band band, int length, Pixel* columns) {
  for (int x = 0; x < length; x += kBlock, columns += kBlock * kColumn) {
    Pixels a = load_blocks(PixelTag(), &band[0], x);
    Pixels b = load_blocks(PixelTag(), &band[1], x);
    Pixels c = load_blocks(PixelTag(), &band[2], x);
    Pixels d = load_blocks(PixelTag(), &band[3], x);
    transpose(a, b, c, d);
    save_column(a, columns);
    save_column(b, columns + kColumn);
    save_column(c, columns + 2 * kColumn);
    save_column(d, columns + 3 * kColumn);
  }
}

HWY_INLINE Pixels sum_columns(const Pixel* column, const uint32_t* weights, int taps) {
  Sum low = start_sum();
  Sum high = start_sum();
  HWY_UNROLL(10)
  for (int t = 0; t < taps; ++t) {
    low = added(low, load(column + t * kColumn), weights[t]);
    high = added(high, load(column + t * kColumn + kLanes), weights[t]);
  }
  return finish_sum(low, high);
}

/// Goes down from `kTaps` to the filter's own count, or to 0 for any.
template <int kTaps>
void filter_band(const Pixel* columns, const Weights& weights, const Band& result) {
  if constexpr (kTaps > 0) {
    if (weights.taps != kTaps) return filter_band<kTaps - 1>(columns, weights, result);
  }
  const int taps = kTaps > 0 ? kTaps : weights.taps;
  const int outputs = weights.outputs;
  const int32_t* first = weights.first.data();
  const uint32_t* weight = weights.of(0);
  for (int x = 0; x < outputs; x += kBlock) {
    Pixels a = sum_columns(columns + first[x] * kColumn, weight, taps);
    Pixels b = sum_columns(columns + first[x + 1] * kColumn, weight += taps, taps);
    Pixels c = sum_columns(columns + first[x + 2] * kColumn, weight += taps, taps);
    Pixels d = sum_columns(columns + first[x + 3] * kColumn, weight += taps, taps);
    weight += taps;
    transpose(a, b, c, d);
    save_blocks(PixelTag(), a, &result[0], x);
    save_blocks(PixelTag(), b, &result[1], x);
    save_blocks(PixelTag(), c, &result[2], x);
    save_blocks(PixelTag(), d, &result[3], x);
  }
}

void across(PixelRows source, const Weights& weights, int rows, PixelRows result, Canvas& scratch) {
  Pixel* columns = scratch.reset(kColumn, round_up(weights.length, kBlock)).data;
  for (int top = 0; top < rows; top += kLanes) {
    turn_band(band_at(source, top, rows), weights.length, columns);
    filter_band<kUnrolledTaps>(columns, weights, band_at(result, top, rows));
  }
}

template <int kTaps>
void filter_rows(PixelRows source, const Weights& weights, int width, PixelRows result) {
  if constexpr (kTaps > 0) {
    if (weights.taps != kTaps) return filter_rows<kTaps - 1>(source, weights, width, result);
  }
  const int taps = kTaps > 0 ? kTaps : weights.taps;
  for (int y = 0; y < weights.outputs; ++y) {
    const Pixel* from = source.row(weights.first[y]);
    const uint32_t* weight = weights.of(y);
    for (int x = 0; x < width; x += kLanes) {
      Sum low = start_sum();
      Sum high = start_sum();
      HWY_UNROLL(10)
      for (int t = 0; t < taps; ++t) {
        const Pixels pixels = load(from + t * source.stride + x);
        low = added(low, low_bytes(pixels), weight[t]);
        high = added(high, high_bytes(pixels), weight[t]);
      }
      hn::StoreU(recentred(finish_sum(low, high)), PixelTag(), result.row(y) + x);
    }
  }
}

void down(PixelRows source, const Weights& weights, int width, PixelRows result) {
  filter_rows<kUnrolledTaps>(source, weights, width, result);
}

#endif

}  // namespace headrace::image::steps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::image::steps {

HWY_EXPORT(across);
HWY_EXPORT(down);

void filter_across(PixelRows source, const Weights& weights, int rows, PixelRows result,
                   Canvas& scratch) {
  HWY_DYNAMIC_DISPATCH(across)(source, weights, rows, result, scratch);
}

void filter_down(PixelRows source, const Weights& weights, int width, PixelRows result) {
  HWY_DYNAMIC_DISPATCH(down)(source, weights, width, result);
}

}  // namespace headrace::image::steps
#endif
