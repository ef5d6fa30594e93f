// The inner loops of a scan. Highway compiles this file once for each instruction set, which also
// gives the bit reader the faster shifts that came with AVX2.
#include <endian.h>

#include <cstring>

#include "image/codecs/jpeg/blocks.h"
#include "image/codecs/jpeg/scan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/codecs/jpeg/entropy.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::image::jpeg::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kLast = 63;

// A refill leaves 56 bits or more, which must last for two steps and the lookup after them.
constexpr int kLookupBits = std::max(AcTable::kPairBits, AcTable::kSkipBits);
static_assert(2 * (kLookupBits + AcTable::kMaxMagnitudeBits) + kLookupBits <= 56);

/// Each of the functions that read symbols is false if the bits are no code.
struct BitReader : BitCursor {
  HWY_INLINE void refill() {
    uint64_t word = 0;
    std::memcpy(&word, next, sizeof word);
    bits |= be64toh(word) >> (count & 63);
    next += (~count & 63) / 8;
    count |= 56;
  }

  HWY_INLINE void drop(unsigned length) {
    bits <<= length;
    count -= length;
  }

  /// The `mask`'s worth of bits that end after `length`.
  HWY_INLINE size_t magnitude(unsigned length, size_t mask) const {
    return bits >> (-length & 63) & mask;
  }

  HWY_INLINE bool read(const HuffmanTable& table, HuffmanCode& code, int& coefficient) {
    code = table.find_short(bits);
    refill();
    if (HWY_UNLIKELY(code.length == 0)) {
      code = table.find_long(bits);
      if (code.length == 0) return false;
    }
    const unsigned length = code.length + code.magnitude_bits();
    const int mask = (1 << code.magnitude_bits()) - 1;
    coefficient = extend(static_cast<int>(magnitude(length, mask)), mask);
    drop(length);
    return true;
  }

  /// `at` is the place of the latest coefficient. A lookup does not wait for the refill.
  template <bool kKeep, bool kRefill>
  HWY_INLINE bool step(const AcTable& table, size_t& at, int16_t* block) {
    if constexpr (kKeep) {
      const AcTable::Pair& pair = table.pairs[bits >> (64 - AcTable::kPairBits)];
      const size_t first = at + pair.lead;
      if (HWY_LIKELY(first < kLast)) {
        if (kRefill) refill();
        at += pair.advance;
        const size_t mask = pair.second_mask;
        const int16_t second_value = kCoefficients[mask + magnitude(pair.bits, mask)];
        drop(pair.bits);
        block[kZigzag[first]] = pair.first_value;
        block[kZigzag[at]] = second_value;
        return true;
      }
    } else {
      const AcTable::Skip& skip = table.skips[bits >> (64 - AcTable::kSkipBits)];
      if (HWY_LIKELY(at + skip.lead < kLast)) {
        if (kRefill) refill();
        at += skip.advance;
        drop(skip.bits);
        return true;
      }
    }
    HuffmanCode code;
    int coefficient = 0;
    if (!read(table, code, coefficient)) return false;
    if (kRefill) refill();
    at += code.advance();
    if (kKeep) block[kZigzag[at]] = static_cast<int16_t>(coefficient);
    return true;
  }

  template <bool kKeep>
  HWY_INLINE bool take_block(const Scan::Member& member, size_t unit) {
    HuffmanCode code;
    int difference = 0;
    if (!read(*member.dc, code, difference)) return false;
    *member.last_dc += difference;
    int16_t* block = nullptr;
    if (kKeep) {
      block = member.row + block_start(unit * member.blocks_across + member.column);
      block[0] = static_cast<int16_t>(*member.last_dc);
    }
    const AcTable& table = *member.ac;
    for (size_t at = 0; at < kLast;) {
      if (!step<kKeep, true>(table, at, block)) return false;
      if (at >= kLast) break;
      if (!step<kKeep, false>(table, at, block)) return false;
    }
    return true;
  }
};

template <bool kKeep>
HWY_NOINLINE size_t take_units_as(const Scan::Run& run) {
  BitReader reader{run.cursor};  // A local one stays in registers.
  size_t unit = run.unit;
  do {
    for (const Scan::Member& member : run.members) {
      if (HWY_UNLIKELY(!reader.take_block<kKeep>(member, unit))) {
        run.cursor = reader;
        return kBadCode;
      }
    }
  } while (++unit < run.end && reader.position() <= run.limit);
  run.cursor = reader;
  return unit;
}

size_t take_units_here(const Scan::Run& run) {
  return run.keep ? take_units_as<true>(run) : take_units_as<false>(run);
}

size_t unstuff_here(std::string_view& input, std::span<uint8_t> output) {
  const hn::CappedTag<uint8_t, kUnstuffSlack - 1> d;
  const auto* bytes = reinterpret_cast<const uint8_t*>(input.data());
  const size_t size = input.size();
  size_t taken = 0;
  size_t written = 0;
  while (taken + kUnstuffSlack <= size && written + kUnstuffSlack <= output.size()) {
    const auto chunk = hn::LoadU(d, bytes + taken);
    hn::StoreU(chunk, d, output.data() + written);
    const intptr_t found = hn::FindFirstTrue(d, hn::Eq(chunk, hn::Set(d, 0xff)));
    const size_t plain = found < 0 ? hn::Lanes(d) : found;
    taken += plain;
    written += plain;
    if (found < 0) continue;
    if (bytes[taken + 1] != 0) break;
    taken += 2;
    written += 1;
  }
  input.remove_prefix(taken);
  return written;
}

}  // namespace headrace::image::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::image::jpeg {

HWY_EXPORT(take_units_here);
HWY_EXPORT(unstuff_here);

size_t take_units(const Scan::Run& run) { return HWY_DYNAMIC_DISPATCH(take_units_here)(run); }

size_t unstuff(std::string_view& input, std::span<uint8_t> output) {
  return HWY_DYNAMIC_DISPATCH(unstuff_here)(input, output);
}

}  // namespace headrace::image::jpeg
#endif
