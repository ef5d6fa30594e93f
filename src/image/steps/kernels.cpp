// Highway compiles this file once for each instruction set, and once for plain scalars.
#include "image/steps/kernels.h"

#include <algorithm>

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

/// The whole part of a number from 0 to 2^23, in the low bits of a float. It takes half the work of
/// a conversion, which guards against overflow.
HWY_INLINE Ints whole_bits(Floats value) {
  return hn::BitCast(IntTag(), hn::Add(hn::Floor(value), floats(1 << 23)));
}

/// Drops the fractions of levels that are in range.
HWY_INLINE Ints pack_levels(Floats red, Floats green, Floats blue) {
  return hn::Or(hn::Or(whole_bits(red), hn::ShiftLeft<8>(whole_bits(green))),
                hn::ShiftLeft<16>(whole_bits(blue)));
}

/// Clips, and drops the fractions.
HWY_INLINE Ints pack(Floats red, Floats green, Floats blue) {
  const Floats low = floats(0);
  const Floats high = floats(255);
  return pack_levels(hn::Clamp(red, low, high), hn::Clamp(green, low, high),
                     hn::Clamp(blue, low, high));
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

HWY_INLINE Floats grey_of(Ints pixels, const GreyRule& rule) {
  const Floats red = mul_add(channel<0>(pixels), floats(rule.weights[0]), floats(rule.bias));
  const Floats both = mul_add(channel<1>(pixels), floats(rule.weights[1]), red);
  return hn::Floor(mul_add(channel<2>(pixels), floats(rule.weights[2]), both));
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
    const Floats grey = grey_of(pixels, rule);
    save(enhanced(pixels, grey, grey, grey, floats(factor)), image.data + i);
  }
}

HWY_INLINE Floats rounded_thirteenth(Ints sum) {
  return hn::Floor(mul_add(to_floats(sum), floats(1.0F / 13), floats(0.5F)));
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
  constexpr size_t kRun = 1 << 16;  // Whose sum a float holds exactly.
  uint64_t total = 0;
  for (size_t start = 0; start < image.size(); start += kRun) {
    const int count = static_cast<int>(std::min(kRun, image.size() - start));
    Floats sum = floats(0);
    for (int i = 0; i < count; i += lanes()) {
      const Floats grey = grey_of(load(image.data + start + i), rule);
      const int left = count - i;
      sum = hn::Add(
          sum, left >= lanes() ? grey : hn::IfThenElseZero(hn::FirstN(FloatTag(), left), grey));
    }
    total += static_cast<uint64_t>(hn::GetLane(hn::SumOfLanes(FloatTag(), sum)));
  }
  return total;
}

/// floor(255 * share) as Pillow finds it, in double precision.
HWY_INLINE Floats to_byte(Floats share) {
  const Floats guess = hn::Floor(hn::Mul(share, floats(255)));
  const auto too_high = hn::Lt(hn::Sub(hn::Mul(share, floats(256)), guess), share);
  return hn::Sub(guess, hn::IfThenElseZero(too_high, floats(1)));
}

/// The share of the colour circle, from 0 to 1.
HWY_INLINE Floats hue_of(Ints pixels) {
  const Floats one = floats(1);
  const Floats red = channel<0>(pixels);
  const Floats green = channel<1>(pixels);
  const Floats blue = channel<2>(pixels);
  const Floats most = hn::Max(hn::Max(red, green), blue);
  const Floats range = hn::Sub(most, hn::Min(hn::Min(red, green), blue));

  // The brightest channel gives a third of the circle, and the two after it a place in that.
  const auto is_red = hn::Eq(red, most);
  const auto is_green = hn::Eq(green, most);
  const Floats next = hn::IfThenElse(is_red, green, hn::IfThenElse(is_green, blue, red));
  const Floats last = hn::IfThenElse(is_red, blue, hn::IfThenElse(is_green, red, green));
  const Floats third = hn::IfThenZeroElse(is_red, hn::IfThenElse(is_green, floats(2), floats(4)));
  const Floats gap = hn::Div(hn::Sub(most, hn::Max(next, last)), hn::Max(range, one));
  const Floats place = hn::IfThenElse(hn::Lt(next, last), hn::Add(hn::Sub(third, one), gap),
                                      hn::Sub(hn::Add(third, one), gap));
  const Floats share = hn::Div(place, floats(6));
  return hn::Add(share, hn::IfThenElseZero(hn::Lt(share, floats(0)), one));
}

/// The hue in sixths of the circle, after `hue.turn`. Pillow holds it in a byte.
HWY_INLINE Floats turned(Floats share, op::Hue hue) {
  const float circle = hue.tensor ? 1 : 256;
  const auto turn = static_cast<float>(hue.tensor ? hue.turn : static_cast<int>(hue.turn * 255));
  const Floats sum =
      hn::Add(hue.tensor ? share : to_byte(share), floats(turn < 0 ? turn + circle : turn));
  const Floats over = hn::IfThenZeroElse(hn::Lt(sum, floats(circle)), floats(circle));
  return hn::Mul(hn::Sub(sum, over), floats(hue.tensor ? 6 : 6.0F / 255));
}

/// Pixels of the same brightness and saturation, at `sixths` of the colour circle.
HWY_INLINE Ints with_hue(Ints pixels, Floats sixths, bool tensor) {
  const Floats red = channel<0>(pixels);
  const Floats green = channel<1>(pixels);
  const Floats blue = channel<2>(pixels);
  const Floats most = hn::Max(hn::Max(red, green), blue);
  Floats range = hn::Sub(most, hn::Min(hn::Min(red, green), blue));
  Floats top;
  if (tensor) {  // torchvision scales back to levels by 255.999.
    top = hn::Mul(most, floats(255.999F / 255));
    range = hn::Mul(range, floats(255.999F / 255));
  } else {  // Pillow holds the saturation in a byte too.
    const Floats saturation = to_byte(hn::Div(range, hn::Max(most, floats(1))));
    range = hn::Mul(hn::Mul(most, floats(1.0F / 255)), saturation);
    top = hn::Add(most, floats(0.5F));
  }
  // A channel is at the top within a sixth of its own hue, and at the bottom from two sixths on.
  const Floats zero = floats(0);
  const Floats one = floats(1);
  const Floats dim_red = hn::Sub(floats(2), hn::Abs(hn::Sub(sixths, floats(3))));
  const Floats dim_green = hn::Sub(hn::Abs(hn::Sub(sixths, floats(2))), one);
  const Floats dim_blue = hn::Sub(hn::Abs(hn::Sub(sixths, floats(4))), one);
  return pack_levels(hn::Sub(top, hn::Mul(range, hn::Clamp(dim_red, zero, one))),
                     hn::Sub(top, hn::Mul(range, hn::Clamp(dim_green, zero, one))),
                     hn::Sub(top, hn::Mul(range, hn::Clamp(dim_blue, zero, one))));
}

void turn_hue(Image image, op::Hue hue) {
  for (size_t i = 0; i < image.size(); i += lanes()) {
    const Ints pixels = load(image.data + i);
    save(with_hue(pixels, turned(hue_of(pixels), hue), hue.tensor), image.data + i);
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
  static constexpr Kernels kTable{
      warp,     enhance_from_level, enhance_from_grey, enhance_from_smooth,
      sum_grey, turn_hue,           map_levels};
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
