// Highway compiles this file once for each instruction set, and once for plain scalars.
#include "image/steps/kernels.h"

#include <algorithm>
#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/steps/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::image::steps::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A lane is a pixel.
using IntTag = hn::CappedTag<int32_t, kMaxLanes>;
using FloatTag = hn::Rebind<float, IntTag>;
using Ints = hn::Vec<IntTag>;
using Floats = hn::Vec<FloatTag>;

HWY_INLINE int lanes() { return static_cast<int>(hn::Lanes(IntTag())); }
HWY_INLINE Ints ints(int32_t value) { return hn::Set(IntTag(), value); }
HWY_INLINE Floats floats(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Floats to_floats(Ints values) { return hn::ConvertTo(FloatTag(), values); }
HWY_INLINE Ints to_ints(Floats values) { return hn::ConvertTo(IntTag(), values); }
/// Never fused, as only some instruction sets could.
HWY_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return hn::Add(hn::Mul(a, b), c); }

HWY_INLINE Ints load(const void* words) {
  return hn::LoadU(IntTag(), static_cast<const int32_t*>(words));
}
HWY_INLINE void save(Ints pixels, Pixel* to) {
  hn::StoreU(pixels, IntTag(), reinterpret_cast<int32_t*>(to));
}
HWY_INLINE Ints gather(const Pixel* from, Ints places) {
  return hn::GatherIndex(IntTag(), reinterpret_cast<const int32_t*>(from), places);
}

template <int kChannel>
HWY_INLINE Floats channel(Ints pixels) {
  return to_floats(hn::And(hn::ShiftRight<8 * kChannel>(pixels), ints(0xff)));
}

/// Clips, and drops the fractions.
HWY_INLINE Ints pack(Floats red, Floats green, Floats blue) {
  const Floats low = floats(0);
  const Floats high = floats(255);
  return hn::Or(hn::Or(to_ints(hn::Clamp(red, low, high)),
                       hn::ShiftLeft<8>(to_ints(hn::Clamp(green, low, high)))),
                hn::ShiftLeft<16>(to_ints(hn::Clamp(blue, low, high))));
}

// Weighted sums of pixels. Each product is rounded to 1/64 of a level.
#if HWY_TARGET == HWY_SCALAR

using Sum = std::array<int, 2>;
HWY_INLINE Sum start_sum() { return {32, 32}; }

HWY_INLINE void accumulate(Ints pixels, Ints weights, Sum& low, Sum& high) {
  const int weight = static_cast<int16_t>(hn::GetLane(weights));
  for (int half = 0; half < 2; ++half) {
    low[half] += ((hn::GetLane(pixels) >> 16 * half & 0xff) * weight + 128) >> 8;
    high[half] += ((hn::GetLane(pixels) >> (16 * half + 8) & 0xff) * weight + 128) >> 8;
  }
}

HWY_INLINE Ints finish_sum(Sum low, Sum high) {
  const auto level = [](int sum) { return static_cast<Pixel>(std::clamp(sum >> 6, 0, 255)); };
  return ints(static_cast<int32_t>(level(low[0]) | level(high[0]) << 8 | level(low[1]) << 16 |
                                   level(high[1]) << 24));
}

#else

// A pixel is two 16-bit lanes. Their low bytes are summed in `low`, and their high ones in `high`.
using SumTag = hn::Repartition<int16_t, IntTag>;
using Sum = hn::Vec<SumTag>;
HWY_INLINE Sum start_sum() { return hn::Set(SumTag(), 32); }

HWY_INLINE void accumulate(Ints pixels, Ints weights, Sum& low, Sum& high) {
  const SumTag d;
  const Sum mask = hn::Set(d, 0xff << 7);
  const Sum halves = hn::BitCast(d, pixels);
  const Sum scale = hn::BitCast(d, weights);
  low = hn::Add(low, hn::MulFixedPoint15(hn::And(hn::ShiftLeft<7>(halves), mask), scale));
  high = hn::Add(high, hn::MulFixedPoint15(hn::And(hn::ShiftRight<1>(halves), mask), scale));
}

HWY_INLINE Ints finish_sum(Sum low, Sum high) {
  const SumTag d;
  low = hn::Clamp(hn::ShiftRight<6>(low), hn::Zero(d), hn::Set(d, 255));
  high = hn::Clamp(hn::ShiftRight<6>(high), hn::Zero(d), hn::Set(d, 255));
  return hn::BitCast(IntTag(), hn::Or(low, hn::ShiftLeft<8>(high)));
}

#endif

constexpr int kInOrder = 0;
constexpr int kGathered = -1;

/// The pixels at `offsets` from `from`. They lie in `kWindows` vectors, and shuffling those is
/// several times as fast as a gather.
template <int kWindows>
HWY_INLINE Ints pick(const Pixel* from, Ints offsets) {
  if constexpr (kWindows == kInOrder) {
    return load(from);
  } else if constexpr (kWindows == kGathered) {
    return gather(from, offsets);
  } else {
    const auto picks = hn::IndicesFromVec(IntTag(), hn::And(offsets, ints(lanes() - 1)));
    const Ints last = hn::TableLookupLanes(load(from + (kWindows - 1) * lanes()), picks);
    if constexpr (kWindows == 1) {
      return last;
    } else {
      return hn::IfThenElse(hn::Lt(offsets, ints((kWindows - 1) * lanes())),
                            pick<kWindows - 1>(from, offsets), last);
    }
  }
}

/// One vector of outputs, from `x` on, in each row of a band.
template <int kWindows>
HWY_NOINLINE void filter_strip(PixelRows source, const Weights& weights, int x, int base,
                               Image band) {
  const Ints offsets = hn::Sub(load(&weights.first[x]), ints(base));
  const uint32_t* HWY_RESTRICT weight = weights.weight(0) + x;
  const size_t weight_stride = weights.first.size();
  const int taps = weights.taps;
  for (int y = 0; y < band.height; ++y) {
    const Pixel* HWY_RESTRICT from = source.row(y) + base;
    Sum low = start_sum();
    Sum high = start_sum();
    for (int t = 0; t < taps; ++t) {
      accumulate(pick<kWindows>(from + t, offsets), load(weight + t * weight_stride), low, high);
    }
    save(finish_sum(low, high), band.rows().row(y) + x);
  }
}

void filter_across(PixelRows source, const Weights& weights, Image result) {
  constexpr int kBandRows = 16;
  for (int y = 0; y < result.height; y += kBandRows) {
    const Image band{result.rows().row(y), result.width, std::min(kBandRows, result.height - y)};
    const PixelRows from = source.from(0, y);
    // From the right, so that what a row's last vector spills into the next is overwritten.
    for (int x = (result.width - 1) / lanes() * lanes(); x >= 0; x -= lanes()) {
      const int32_t* first = &weights.first[x];
      const int base = std::min(first[0], first[lanes() - 1]);
      const int windows = std::abs(first[lanes() - 1] - first[0]) / lanes() + 1;
      if (hn::AllTrue(IntTag(), hn::Eq(load(first), hn::Iota(IntTag(), base)))) {
        filter_strip<kInOrder>(from, weights, x, base, band);
      } else if (windows == 1) {
        filter_strip<1>(from, weights, x, base, band);
      } else if (windows == 2) {
        filter_strip<2>(from, weights, x, base, band);
      } else if (windows == 3) {
        filter_strip<3>(from, weights, x, base, band);
      } else if (windows == 4) {
        filter_strip<4>(from, weights, x, base, band);
      } else {
        filter_strip<kGathered>(from, weights, x, base, band);
      }
    }
  }
}

void filter_down(PixelRows source, const Weights& weights, Image result) {
  const size_t weight_stride = weights.first.size();
  const int taps = weights.taps;
  for (int y = 0; y < result.height; ++y) {
    const Pixel* HWY_RESTRICT from = source.row(weights.first[y]);
    const uint32_t* HWY_RESTRICT weight = weights.weight(0) + y;
    for (int x = 0; x < result.width; x += lanes()) {
      Sum low = start_sum();
      Sum high = start_sum();
      for (int t = 0; t < taps; ++t) {
        accumulate(load(from + t * source.stride + x),
                   ints(static_cast<int32_t>(weight[t * weight_stride])), low, high);
      }
      save(finish_sum(low, high), result.rows().row(y) + x);
    }
  }
}

/// The weight of tap `t` of `taps`, at `fraction` past the last pixel centre. The cubic is the one
/// of Pillow's affine transform, which is sharper than that of its resize.
HWY_INLINE Floats tap_weight(int taps, int t, Floats fraction) {
  if (taps == 1) return floats(1);
  const Floats rest = hn::Sub(floats(1), fraction);
  const Floats own = t < taps / 2 ? rest : fraction;
  if (taps == 2) return own;
  const Floats both = hn::Mul(fraction, rest);
  return t == 0 || t == 3 ? hn::Neg(hn::Mul(own, both)) : mul_add(own, both, own);
}

/// How much of a pixel around `at` lies on an axis of `extent`.
HWY_INLINE Floats coverage(Floats at, int extent) {
  const Floats inside = hn::Min(at, hn::Sub(floats(static_cast<float>(extent)), at));
  return hn::Clamp(hn::Add(inside, floats(0.5F)), floats(0), floats(1));
}

HWY_INLINE Floats faded(Floats level, Floats fill, Floats covered, int fading) {
  if (fading == 2) level = hn::Mul(level, covered);
  return mul_add(hn::Sub(level, fill), covered, fill);
}

HWY_INLINE Ints interpolate(const WarpJob& job, Ints at_x, Ints at_y) {
  const int bits = job.fraction_bits;
  const Floats unit = floats(1.0F / static_cast<float>(1 << bits));
  const Ints x = hn::Sub(at_x, ints(job.taps_x == 1 ? 0 : 1 << bits >> 1));
  const Ints y = hn::Sub(at_y, ints(job.taps_y == 1 ? 0 : 1 << bits >> 1));
  const Floats past_x = hn::Mul(to_floats(hn::And(x, ints((1 << bits) - 1))), unit);
  const Floats past_y = hn::Mul(to_floats(hn::And(y, ints((1 << bits) - 1))), unit);
  Floats red = floats(0);
  Floats green = red;
  Floats blue = red;
  for (int j = 0; j < job.taps_y; ++j) {
    const Ints row = hn::Clamp(hn::Add(hn::ShiftRightSame(y, bits), ints(j - job.taps_y / 4)),
                               ints(0), ints(job.source.height - 1));
    const Ints row_start = hn::Mul(row, ints(job.source.width));
    const Floats row_weight = tap_weight(job.taps_y, j, past_y);
    for (int i = 0; i < job.taps_x; ++i) {
      const Ints column = hn::Clamp(hn::Add(hn::ShiftRightSame(x, bits), ints(i - job.taps_x / 4)),
                                    ints(0), ints(job.source.width - 1));
      const Ints places = hn::Add(row_start, column);
      const int start = hn::GetLane(places);
      const Ints pixels = hn::AllTrue(IntTag(), hn::Eq(places, hn::Iota(IntTag(), start)))
                              ? load(job.source.data + start)
                              : gather(job.source.data, places);
      if (job.taps_x * job.taps_y == 1) return pixels;
      const Floats weight = hn::Mul(row_weight, tap_weight(job.taps_x, i, past_x));
      red = mul_add(channel<0>(pixels), weight, red);
      green = mul_add(channel<1>(pixels), weight, green);
      blue = mul_add(channel<2>(pixels), weight, blue);
    }
  }
  if (job.fading != 0) {
    const Floats covered = hn::Mul(coverage(hn::Mul(to_floats(at_x), unit), job.source.width),
                                   coverage(hn::Mul(to_floats(at_y), unit), job.source.height));
    const Ints fill = ints(static_cast<int32_t>(job.fill));
    red = faded(red, channel<0>(fill), covered, job.fading);
    green = faded(green, channel<1>(fill), covered, job.fading);
    blue = faded(blue, channel<2>(fill), covered, job.fading);
  }
  const Floats rounding = floats(job.rounding);
  return pack(hn::Add(red, rounding), hn::Add(green, rounding), hn::Add(blue, rounding));
}

void warp(const WarpJob& given) {
  const WarpJob job = given;  // Stores to pixels cannot change a copy.
  const std::array<int32_t, 6>& m = job.matrix;
  const Ints fill = ints(static_cast<int32_t>(job.fill));
  const int margin = job.fading != 0 ? 1 : 0;
  for (int y = 0; y < job.result.height; ++y) {
    for (int x = 0; x < job.result.width; x += lanes()) {
      const Ints columns = hn::Iota(IntTag(), x);
      const Ints at_x = hn::Add(hn::Mul(columns, ints(m[0])), ints(m[1] * y + m[2]));
      const Ints at_y = hn::Add(hn::Mul(columns, ints(m[3])), ints(m[4] * y + m[5]));
      const Ints column = hn::ShiftRightSame(at_x, job.fraction_bits);
      const Ints row = hn::ShiftRightSame(at_y, job.fraction_bits);
      const auto inside = hn::And(hn::Gt(hn::Min(column, row), ints(-1 - margin)),
                                  hn::And(hn::Lt(column, ints(job.source.width + margin)),
                                          hn::Lt(row, ints(job.source.height + margin))));
      save(hn::AllFalse(IntTag(), inside)
               ? fill
               : hn::IfThenElse(inside, interpolate(job, at_x, at_y), fill),
           job.result.rows().row(y) + x);
    }
  }
}

HWY_INLINE Ints enhanced(Ints pixels, Floats red, Floats green, Floats blue, Floats factor) {
  return pack(mul_add(hn::Sub(channel<0>(pixels), red), factor, red),
              mul_add(hn::Sub(channel<1>(pixels), green), factor, green),
              mul_add(hn::Sub(channel<2>(pixels), blue), factor, blue));
}

HWY_INLINE Ints grey_of(Ints pixels, const GreyRule& rule) {
  const Floats red = mul_add(channel<0>(pixels), floats(rule.weights[0]), floats(rule.bias));
  const Floats both = mul_add(channel<1>(pixels), floats(rule.weights[1]), red);
  return to_ints(mul_add(channel<2>(pixels), floats(rule.weights[2]), both));
}

void enhance_from_level(Image image, float plain, float factor) {
  const Floats level = floats(plain);
  for (size_t i = 0; i < image.size(); i += lanes()) {
    save(enhanced(load(image.data + i), level, level, level, floats(factor)), image.data + i);
  }
}

void enhance_from_grey(Image image, GreyRule rule, float factor) {
  for (size_t i = 0; i < image.size(); i += lanes()) {
    const Ints pixels = load(image.data + i);
    const Floats grey = to_floats(grey_of(pixels, rule));
    save(enhanced(pixels, grey, grey, grey, floats(factor)), image.data + i);
  }
}

HWY_INLINE Floats rounded_thirteenth(Ints sum) {
  return to_floats(to_ints(mul_add(to_floats(sum), floats(1.0F / 13), floats(0.5F))));
}

/// Fills all but the outermost pixels. Smooth is the 3 x 3 mean that counts the centre five times.
void enhance_from_smooth(Image source, float factor, Image result) {
  for (int y = 1; y < source.height - 1; ++y) {
    for (int x = 1; x < source.width - 1; x += lanes()) {
      const Ints pixels = load(source.rows().row(y) + x);
      Ints red_blue = hn::ShiftLeft<2>(hn::And(pixels, ints(0xff00ff)));
      Ints green = hn::ShiftLeft<2>(hn::And(pixels, ints(0xff00)));
      for (int t = 0; t < 9; ++t) {
        const Ints near = load(source.rows().row(y - 1 + t / 3) + x - 1 + t % 3);
        red_blue = hn::Add(red_blue, hn::And(near, ints(0xff00ff)));
        green = hn::Add(green, hn::And(near, ints(0xff00)));
      }
      save(enhanced(pixels, rounded_thirteenth(hn::And(red_blue, ints(0xffff))),
                    rounded_thirteenth(hn::ShiftRight<8>(green)),
                    rounded_thirteenth(hn::ShiftRight<16>(red_blue)), floats(factor)),
           result.rows().row(y) + x);
    }
  }
}

uint64_t sum_grey(Image image, GreyRule rule) {
  constexpr size_t kRun = 1 << 20;  // Whose sum fits a lane.
  uint64_t total = 0;
  for (size_t start = 0; start < image.size(); start += kRun) {
    const int count = static_cast<int>(std::min(kRun, image.size() - start));
    Ints sum = ints(0);
    for (int i = 0; i < count; i += lanes()) {
      sum = hn::Add(sum, hn::IfThenElseZero(hn::Lt(hn::Iota(IntTag(), 0), ints(count - i)),
                                            grey_of(load(image.data + start + i), rule)));
    }
    total += hn::GetLane(hn::SumOfLanes(IntTag(), sum));
  }
  return total;
}

/// floor(255 * share) as Pillow finds it, in double precision.
HWY_INLINE Ints to_byte(Floats share) {
  const Ints guess = to_ints(hn::Mul(share, floats(255)));
  const auto too_high = hn::Lt(hn::Sub(hn::Mul(share, floats(256)), to_floats(guess)), share);
  return hn::Add(guess, hn::BitCast(IntTag(), hn::VecFromMask(FloatTag(), too_high)));
}

/// How far a channel lies from the brightest to the darkest, at `sixths` of the colour circle
/// from its own hue, from -6 to 6.
HWY_INLINE Floats dimming(Floats sixths) {
  const Floats distance = hn::Min(hn::Abs(sixths), hn::Sub(floats(6), hn::Abs(sixths)));
  return hn::Clamp(hn::Sub(distance, floats(1)), floats(0), floats(1));
}

void turn_hue(Image image, op::Hue hue) {
  const Ints turn_in_bytes = ints(static_cast<int>(hue.turn * 255));
  const Floats turn = floats(static_cast<float>(hue.turn < 0 ? hue.turn + 1 : hue.turn));
  const Floats zero = floats(0);
  const Floats one = floats(1);
  for (size_t i = 0; i < image.size(); i += lanes()) {
    const Ints pixels = load(image.data + i);
    const Floats red = channel<0>(pixels);
    const Floats green = channel<1>(pixels);
    const Floats blue = channel<2>(pixels);
    const Floats most = hn::Max(hn::Max(red, green), blue);
    Floats range = hn::Sub(most, hn::Min(hn::Min(red, green), blue));

    // The brightest channel gives a third of the circle, and the two after it a place in that.
    const auto is_red = hn::Eq(red, most);
    const auto is_green = hn::Eq(green, most);
    const Floats next = hn::IfThenElse(is_red, green, hn::IfThenElse(is_green, blue, red));
    const Floats last = hn::IfThenElse(is_red, blue, hn::IfThenElse(is_green, red, green));
    const Floats third = hn::IfThenZeroElse(is_red, hn::IfThenElse(is_green, floats(2), floats(4)));
    const Floats gap = hn::Div(hn::Sub(most, hn::Max(next, last)), hn::Max(range, one));
    const Floats place = hn::IfThenElse(hn::Lt(next, last), hn::Add(hn::Sub(third, one), gap),
                                        hn::Sub(hn::Add(third, one), gap));
    Floats share = hn::Div(place, floats(6));
    share = hn::Add(share, hn::IfThenElseZero(hn::Lt(share, zero), one));

    Floats sixths;
    Floats top;
    if (hue.tensor) {
      share = hn::Add(share, turn);
      sixths = hn::Mul(hn::Sub(share, hn::IfThenZeroElse(hn::Lt(share, one), one)), floats(6));
      // torchvision scales back to levels by 255.999.
      top = hn::Mul(most, floats(255.999F / 255));
      range = hn::Mul(range, floats(255.999F / 255));
    } else {
      // Pillow holds hue and saturation in bytes.
      const Ints turned = hn::And(hn::Add(to_byte(share), turn_in_bytes), ints(0xff));
      sixths = hn::Mul(to_floats(turned), floats(6.0F / 255));
      const Floats saturation = to_floats(to_byte(hn::Div(range, hn::Max(most, one))));
      range = hn::Mul(hn::Mul(most, saturation), floats(1.0F / 255));
      top = hn::Add(most, floats(0.5F));
    }
    save(pack(hn::Sub(top, hn::Mul(range, dimming(sixths))),
              hn::Sub(top, hn::Mul(range, dimming(hn::Sub(sixths, floats(2))))),
              hn::Sub(top, hn::Mul(range, dimming(hn::Sub(sixths, floats(4)))))),
         image.data + i);
  }
}

void map_levels(Image image, op::Levels levels) {
  const hn::CappedTag<uint8_t, kMaxLanes * sizeof(Pixel)> d;
  auto* bytes = reinterpret_cast<uint8_t*>(image.data);
  for (size_t i = 0; i < image.size() * sizeof(Pixel); i += hn::Lanes(d)) {
    const auto level = hn::LoadU(d, bytes + i);
    const auto mapped = hn::IfThenElse(hn::Lt(level, hn::Set(d, levels.threshold)),
                                       hn::SaturatedAdd(level, hn::Set(d, levels.add)),
                                       hn::Xor(level, hn::Set(d, levels.flip)));
    hn::StoreU(hn::And(mapped, hn::Set(d, levels.keep)), d, bytes + i);
  }
}

const Kernels* kernel_table() {
  static constexpr Kernels kTable{filter_across,      filter_down,       warp,
                                  enhance_from_level, enhance_from_grey, enhance_from_smooth,
                                  sum_grey,           turn_hue,          map_levels};
  return &kTable;
}

}  // namespace headrace::image::steps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::image::steps {

HWY_EXPORT(kernel_table);

const Kernels& kernels() { return *HWY_DYNAMIC_DISPATCH(kernel_table)(); }

}  // namespace headrace::image::steps
#endif
