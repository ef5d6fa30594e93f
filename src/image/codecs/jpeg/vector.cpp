// Highway compiles this file once for each instruction set.
#include <bit>

#include "image/codecs/jpeg/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/codecs/jpeg/vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::image::jpeg::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

const Kernels* kernels_here() { return &scalar_kernels(); }

#else

namespace hn = hwy::HWY_NAMESPACE;

using ShortTag = hn::CappedTag<int16_t, kGroupWidth>;
using SumTag = hn::Repartition<int32_t, ShortTag>;
using SampleTag = hn::Rebind<uint8_t, ShortTag>;
using ByteTag = hn::Repartition<uint8_t, ShortTag>;
using UnsignedTag = hn::RebindToUnsigned<ShortTag>;
using Shorts = hn::Vec<ShortTag>;
using Sums = hn::Vec<SumTag>;

HWY_INLINE Shorts load_samples(const uint8_t* samples) {
  return hn::PromoteTo(ShortTag(), hn::LoadU(SampleTag(), samples));
}

/// Clamps them to levels.
HWY_INLINE void store_samples(Shorts values, uint8_t* samples) {
  hn::StoreU(hn::DemoteTo(SampleTag(), values), SampleTag(), samples);
}

HWY_INLINE Shorts shorts(int value) { return hn::Set(ShortTag(), static_cast<int16_t>(value)); }

constexpr int32_t pair_of(int first, int second) { return second * 65536 + (first & 0xffff); }

/// Multiplies pairs of 16-bit lanes, and adds each pair's products.
template <typename Pairs>
HWY_INLINE Sums dot(Pairs pairs, Sums weights) {
  Sums rest = hn::Zero(SumTag());
  const Sums sums =
      hn::ReorderWidenMulAccumulate(SumTag(), hn::BitCast(ShortTag(), pairs),
                                    hn::BitCast(ShortTag(), weights), hn::Zero(SumTag()), rest);
  return hn::RearrangeToOddPlusEven(sums, rest);
}

/// Shifts both right, and takes 16 bits from each in turn.
template <int kShift>
HWY_INLINE Shorts interleave(Sums even, Sums odd) {
  const Sums raised = kShift < 16 ? hn::ShiftLeft<std::max(16 - kShift, 0)>(odd)
                                  : hn::ShiftRight<std::max(kShift - 16, 0)>(odd);
  return hn::OddEven(hn::BitCast(ShortTag(), raised),
                     hn::BitCast(ShortTag(), hn::ShiftRight<kShift>(even)));
}

// The inverse DCT. Each 128 bits of a vector belong to one block. Samples x and 7 - x are the sum
// and the difference of what the even frequencies and the odd ones give.

constexpr int32_t basis_pair(int x, int pair) {
  return pair_of(kBasis[x][kPairs[pair][0]], kBasis[x][kPairs[pair][1]]);
}

/// The weights of the four pairs of a row, and then of the same with neighbours swapped: first
/// towards samples 0 and 4, and then towards 2 and 6.
alignas(16) constexpr auto kRowWeights = [] {
  std::array<int32_t, 16> weights{};
  for (int i = 0; i < 16; ++i) weights[i] = basis_pair(i / 8 * 2 + i % 2 * 4, i % 4 ^ i / 4 % 2);
  return weights;
}();

/// The pass along a row, whose frequencies are in the order of `kPairs`.
HWY_INLINE void finish_row(Shorts row, uint8_t* samples) {
  const SumTag d;
  const Sums pairs = hn::BitCast(d, row);
  const Sums swapped = hn::Shuffle2301(pairs);
  const auto* weights = kRowWeights.data();
  // Each has the even parts of two samples, and then their odd parts.
  const Sums first =
      hn::Add(dot(pairs, hn::LoadDup128(d, weights)), dot(swapped, hn::LoadDup128(d, weights + 4)));
  const Sums second = hn::Add(dot(pairs, hn::LoadDup128(d, weights + 8)),
                              dot(swapped, hn::LoadDup128(d, weights + 12)));
  const Sums even = hn::InterleaveLower(d, first, second);
  const Sums odd = hn::InterleaveUpper(d, first, second);
  store_samples(interleave<kRowShift>(hn::Add(even, odd), hn::Shuffle0123(hn::Sub(even, odd))),
                samples);
}

/// What a pair of rows gives to row `kY` of four columns.
template <int kY, int kPair>
HWY_INLINE Sums column_part(Shorts line) {
  constexpr int32_t kWeights = basis_pair(kY, kPair);
  return dot(line, hn::Set(SumTag(), kWeights));
}

/// Rows `kY` and 7 - `kY`, from their even parts and the lines of the odd frequencies.
template <int kY>
HWY_INLINE void finish_two_rows(Sums even_first, Sums even_second, Shorts l4, Shorts l5, Shorts l6,
                                Shorts l7, uint8_t* samples, size_t stride) {
  const Sums odd_first = hn::Add(column_part<kY, 2>(l4), column_part<kY, 3>(l6));
  const Sums odd_second = hn::Add(column_part<kY, 2>(l5), column_part<kY, 3>(l7));
  finish_row(
      interleave<kColumnShift>(hn::Add(even_first, odd_first), hn::Add(even_second, odd_second)),
      samples + kY * stride);
  finish_row(
      interleave<kColumnShift>(hn::Sub(even_first, odd_first), hn::Sub(even_second, odd_second)),
      samples + (kBlockSide - 1 - kY) * stride);
}

/// `value` in the first column of each block.
HWY_INLINE Sums in_first_column(int32_t value) {
  alignas(16) const std::array<int32_t, 4> lanes = {value};
  return hn::LoadDup128(SumTag(), lanes.data());
}

/// Rows `kY` and 3 - `kY`, whose even parts differ only in a sign, and their mirror images.
template <int kY>
HWY_INLINE void finish_four_rows(Shorts l0, Shorts l1, Shorts l2, Shorts l3, Shorts l4, Shorts l5,
                                 Shorts l6, Shorts l7, uint8_t* samples, size_t stride) {
  const Sums bias = hn::Set(SumTag(), kColumnBias);
  const Sums first_bias = hn::Add(bias, in_first_column(kMeanBias << kColumnShift));
  const Sums first = hn::Add(column_part<kY, 0>(l0), first_bias);
  const Sums second = hn::Add(column_part<kY, 0>(l1), bias);
  const Sums first_turn = column_part<kY, 1>(l2);
  const Sums second_turn = column_part<kY, 1>(l3);
  finish_two_rows<kY>(hn::Add(first, first_turn), hn::Add(second, second_turn), l4, l5, l6, l7,
                      samples, stride);
  finish_two_rows<3 - kY>(hn::Sub(first, first_turn), hn::Sub(second, second_turn), l4, l5, l6, l7,
                          samples, stride);
}

HWY_INLINE Shorts take_line(int16_t* coefficients, const int16_t* quantizers, int line) {
  const ShortTag d;
  const Shorts values = hn::Load(d, coefficients + line * kGroupWidth);
  hn::Store(hn::Zero(d), d, coefficients + line * kGroupWidth);
  return hn::Mul(values, hn::Load(d, quantizers + line * kGroupWidth));
}

/// As many blocks as a vector holds.
HWY_INLINE void inverse_dct_blocks(int16_t* coefficients, const int16_t* quantizers,
                                   uint8_t* samples, size_t stride) {
  const ShortTag d;
  const Shorts l0 = take_line(coefficients, quantizers, 0);
  const Shorts l1 = take_line(coefficients, quantizers, 1);
  const Shorts l2 = take_line(coefficients, quantizers, 2);
  const Shorts l3 = take_line(coefficients, quantizers, 3);
  const Shorts l4 = take_line(coefficients, quantizers, 4);
  const Shorts l5 = take_line(coefficients, quantizers, 5);
  const Shorts l6 = take_line(coefficients, quantizers, 6);
  const Shorts l7 = take_line(coefficients, quantizers, 7);

  // Blocks with nothing but a mean are flat, and one of their rows stands for all.
  const Shorts detail = hn::Or(hn::Or(hn::Or(hn::ShiftRightLanes<1>(d, l0), l1), hn::Or(l2, l3)),
                               hn::Or(hn::Or(l4, l5), hn::Or(l6, l7)));
  if (hn::AllTrue(d, hn::Eq(detail, hn::Zero(d)))) {
    finish_row(hn::Add(hn::ShiftLeft<2>(l0), hn::BitCast(d, in_first_column(kMeanBias))), samples);
    const auto row = hn::LoadU(SampleTag(), samples);
    for (int y = 1; y < kBlockSide; ++y) hn::StoreU(row, SampleTag(), samples + y * stride);
    return;
  }
  finish_four_rows<0>(l0, l1, l2, l3, l4, l5, l6, l7, samples, stride);
  finish_four_rows<1>(l0, l1, l2, l3, l4, l5, l6, l7, samples, stride);
}

void inverse_dct(int16_t* coefficients, const int16_t* quantizers, size_t groups, uint8_t* samples,
                 size_t stride) {
  for (size_t x = 0; x < groups * kGroupWidth; x += hn::Lanes(ShortTag())) {
    inverse_dct_blocks(coefficients + block_start(x / kBlockSide), quantizers, samples + x, stride);
  }
}

HWY_INLINE Shorts three_to_one(Shorts near, Shorts far) {
  return hn::Add(hn::Add(near, near), hn::Add(near, far));
}

void interpolate_rows(const uint8_t* near, const uint8_t* far, int bias, size_t count,
                      uint8_t* out) {
  for (size_t x = 0; x < count; x += hn::Lanes(ShortTag())) {
    const Shorts sum = three_to_one(load_samples(near + x), load_samples(far + x));
    store_samples(hn::ShiftRight<2>(hn::Add(sum, shorts(bias))), out + x);
  }
}

void double_row(const uint8_t* near, const uint8_t* far, std::array<int, 2> bias, size_t count,
                uint8_t* out) {
  for (size_t x = 0; x < count; x += hn::Lanes(ShortTag())) {
    const Shorts before = three_to_one(load_samples(near + x - 1), load_samples(far + x - 1));
    const Shorts center = three_to_one(load_samples(near + x), load_samples(far + x));
    const Shorts after = three_to_one(load_samples(near + x + 1), load_samples(far + x + 1));
    const Shorts left = hn::ShiftRight<4>(hn::Add(three_to_one(center, before), shorts(bias[0])));
    const Shorts right = hn::ShiftRight<4>(hn::Add(three_to_one(center, after), shorts(bias[1])));
    hn::StoreU(hn::BitCast(ByteTag(), hn::Or(left, hn::ShiftLeft<8>(right))), ByteTag(),
               out + 2 * x);
  }
}

/// A vector of the sums of boxes.
template <int kAcross>
HWY_INLINE Shorts sum_boxes(const uint8_t* samples, size_t stride, int down) {
  const ShortTag d;
  if constexpr (kAcross > 2) {
    const Shorts low = sum_boxes<kAcross / 2>(samples, stride, down);
    const Shorts high = sum_boxes<kAcross / 2>(samples + kAcross / 2 * hn::Lanes(d), stride, down);
    return hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
  } else {
    Shorts sums = hn::Zero(d);
    for (int y = 0; y < down; ++y, samples += stride) {
      if constexpr (kAcross == 1) {
        sums = hn::Add(sums, load_samples(samples));
      } else {
        const auto two = hn::BitCast(UnsignedTag(), hn::LoadU(ByteTag(), samples));
        const auto first = hn::And(two, hn::Set(UnsignedTag(), 0xff));
        sums = hn::Add(sums, hn::BitCast(d, hn::Add(first, hn::ShiftRight<8>(two))));
      }
    }
    return sums;
  }
}

template <int kAcross = kBlockSide>
void average_boxes(const uint8_t* samples, size_t stride, int across, int down, size_t count,
                   uint8_t* out) {
  if constexpr (kAcross > 1) {
    if (across < kAcross)
      return average_boxes<kAcross / 2>(samples, stride, across, down, count, out);
  }
  const int area = kAcross * down;
  for (size_t x = 0; x < count; x += hn::Lanes(ShortTag())) {
    const Shorts sums =
        hn::Add(sum_boxes<kAcross>(samples + x * kAcross, stride, down), shorts(area / 2));
    store_samples(hn::ShiftRightSame(sums, std::countr_zero<unsigned>(area)), out + x);
  }
}

/// From levels.
HWY_INLINE void store_pixels(Shorts red, Shorts green, Shorts blue, Pixel* out) {
  const UnsignedTag d;
  hn::StoreInterleaved2(hn::BitCast(d, hn::Or(red, hn::ShiftLeft<8>(green))),
                        hn::BitCast(d, hn::Or(blue, shorts(0xff00))), d,
                        reinterpret_cast<uint16_t*>(out));
}

HWY_INLINE Shorts to_levels(Shorts values) {
  return hn::Min(hn::Max(values, shorts(0)), shorts(255));
}

void ycc_to_pixels(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count,
                   Pixel* out) {
  const SumTag d;
  // The weights do not fit in 16 bits, so their whole parts are added separately.
  const Shorts red_weight = shorts((kRedFromCr - 65536) / 2);
  const Shorts blue_weight = shorts((kBlueFromCb - 2 * 65536) / 2);
  const Sums green_weights = hn::Set(d, pair_of(kGreenFromCb, kGreenFromCr + 65536));
  const Sums half = hn::Set(d, 32768);
  for (size_t x = 0; x < count; x += hn::Lanes(ShortTag())) {
    const Shorts luma = load_samples(y + x);
    const Shorts u = hn::Sub(load_samples(cb + x), shorts(128));
    const Shorts v = hn::Sub(load_samples(cr + x), shorts(128));
    const Shorts red = hn::Add(hn::Add(luma, v), hn::MulFixedPoint15(v, red_weight));
    const Shorts blue = hn::Add(hn::Add(luma, hn::Add(u, u)), hn::MulFixedPoint15(u, blue_weight));
    const Shorts even_v = hn::BitCast(ShortTag(), hn::ShiftLeft<16>(hn::BitCast(d, v)));
    const Shorts odd_u = hn::BitCast(ShortTag(), hn::ShiftRight<16>(hn::BitCast(d, u)));
    const Sums even = hn::Add(dot(hn::OddEven(even_v, u), green_weights), half);
    const Sums odd = hn::Add(dot(hn::OddEven(v, odd_u), green_weights), half);
    const Shorts green = hn::Add(hn::Sub(luma, v), interleave<16>(even, odd));
    store_pixels(to_levels(red), to_levels(green), to_levels(blue), out + x);
  }
}

void grey_to_pixels(const uint8_t* y, size_t count, Pixel* out) {
  for (size_t x = 0; x < count; x += hn::Lanes(ShortTag())) {
    const Shorts luma = load_samples(y + x);
    store_pixels(luma, luma, luma, out + x);
  }
}

const Kernels* kernels_here() {
  static constexpr Kernels kKernels{inverse_dct,     interpolate_rows, double_row,
                                    average_boxes<>, ycc_to_pixels,    grey_to_pixels};
  return &kKernels;
}

#endif

}  // namespace headrace::image::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::image::jpeg {

HWY_EXPORT(kernels_here);

const Kernels& vector_kernels() { return *HWY_DYNAMIC_DISPATCH(kernels_here)(); }

}  // namespace headrace::image::jpeg
#endif
