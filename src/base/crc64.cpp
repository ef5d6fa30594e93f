// Carry-less multiplication folds a message into 128 bytes with the same remainder, and Boost's
// table finishes those.

#include "base/crc64.h"

#include <algorithm>
#include <array>
#include <boost/crc.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "base/crc64.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

constexpr size_t kFoldWords = 16;

/// x^n modulo the polynomial, with x^0 in the highest bit.
constexpr uint64_t power_of_x(size_t n) {
  uint64_t power = uint64_t{1} << 63;
  for (; n > 0; --n) power = (power >> 1) ^ (power % 2 * 0x9a6c9329ac4bc9b5);
  return power;
}

/// Moves `folded` past each of `count` further runs of its own length, and adds that run. False if
/// this target cannot.
bool fold_runs([[maybe_unused]] uint64_t* HWY_RESTRICT folded,
               [[maybe_unused]] const uint8_t* HWY_RESTRICT runs, [[maybe_unused]] size_t count) {
#if HWY_TARGET == HWY_SCALAR
  return false;
#else
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<uint64_t, 8> words;
  const hn::Repartition<uint8_t, decltype(words)> bytes;
  // A product of reflected words comes out one power of x too high.
  alignas(16) static constexpr std::array kFactors{power_of_x(64 * kFoldWords + 63),
                                                   power_of_x(64 * kFoldWords - 1)};
  const auto factors = hn::LoadDup128(words, kFactors.data());
  for (; count > 0; --count, runs += 8 * kFoldWords) {
    for (size_t i = 0; i < kFoldWords; i += hn::Lanes(words)) {
      const auto old = hn::LoadU(words, folded + i);
      const auto moved = hn::Xor(hn::CLMulLower(old, factors), hn::CLMulUpper(old, factors));
      hn::StoreU(hn::Xor(moved, hn::BitCast(words, hn::LoadU(bytes, runs + 8 * i))), words,
                 folded + i);
    }
  }
  return true;
#endif
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(fold_runs);

uint64_t crc64_nvme(uint64_t crc, Bytes bytes) {
  // With the CRC so far added to the first word, the rest is a plain remainder.
  using Remainder = boost::crc_optimal<64, 0xad93d23594c93659, 0, 0, true, true>;
  alignas(64) std::array<uint64_t, HWY_NAMESPACE::kFoldWords> folded{};
  const size_t first = std::min(bytes.size(), sizeof folded);
  std::copy_n(bytes.data(), first, reinterpret_cast<std::byte*>(folded.data()));
  folded[0] ^= ~crc;
  bytes = bytes.subspan(first);
  const size_t runs = bytes.size() / sizeof folded;
  if (runs > 0 && HWY_DYNAMIC_DISPATCH(fold_runs)(
                      folded.data(), reinterpret_cast<const uint8_t*>(bytes.data()), runs)) {
    bytes = bytes.subspan(runs * sizeof folded);
  }
  Remainder remainder;
  remainder.process_bytes(folded.data(), first);
  remainder.process_bytes(bytes.data(), bytes.size());
  // Under eight bytes leave some of the old CRC unread.
  return ~(remainder.checksum() ^ (first < 8 ? ~crc >> 8 * first : 0));
}

}  // namespace headrace
#endif
