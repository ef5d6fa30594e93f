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
constexpr int kLookupBits = AcTable::kLookupBits;
static_assert(2 * (kLookupBits + AcTable::kMaxMagnitudeBits) + kLookupBits <= 56);

/// The bits at a place from `AcTable::next_lookup`. One instruction saves a seventh of a step.
HWY_INLINE size_t lookup_at(uint64_t bits, size_t place) {
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_BMI2_FMA)
  return __bextr_u64(bits, place);
#else
  return (bits >> (place & 63)) % (1 << kLookupBits);
#endif
}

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

  HWY_INLINE size_t first_lookup() const { return bits >> (64 - kLookupBits); }

  HWY_INLINE bool read(const HuffmanTable& table, size_t& at, int& coefficient) {
    const HuffmanCode* code = &table.find_short(bits);
    refill();
    if (HWY_UNLIKELY(code->length == 0)) {
      code = table.find_long(bits);
      if (code == nullptr) return false;
    }
    coefficient = extend(static_cast<int>(magnitude(code->bits, code->mask())), code->mask());
    drop(code->bits);
    at += code->advance;
    return true;
  }

  /// `at` is the place of the latest coefficient.
  template <bool kKeep, bool kRefill>
  HWY_INLINE bool step(const AcTable& table, size_t& lookup, size_t& at, int16_t* block) {
    const size_t i = lookup;
    const size_t next_lookup = table.next_lookup[i];
    const unsigned length = table.bits[i];
    const size_t first = at + table.lead[i];
    if (HWY_LIKELY(first < kLast)) {
      if (kRefill) refill();
      lookup = lookup_at(bits, next_lookup);
      at += table.advance[i];
      const size_t mask = table.second_mask[i];
      const size_t second = mask + magnitude(length, mask);
      drop(length);
      if (kKeep) {
        block[kZigzag[first]] = table.first_value[i];
        block[kZigzag[at]] = kCoefficients[second];
      }
      return true;
    }
    int coefficient = 0;
    if (!read(table, at, coefficient)) return false;
    if (kRefill) refill();
    lookup = first_lookup();
    if (kKeep) block[kZigzag[at]] = static_cast<int16_t>(coefficient);
    return true;
  }

  /// Leaves the next block's table in `dc`, to be at hand when the end of this one is mispredicted.
  template <bool kKeep>
  HWY_INLINE bool take_block(const Scan::Member& member, const HuffmanTable*& dc, size_t unit) {
    size_t unused = 0;
    int difference = 0;
    if (!read(*dc, unused, difference)) return false;
    dc = member.next_dc;
    *member.last_dc += difference;
    int16_t* block = nullptr;
    if (kKeep) {
      block = member.row + block_start(unit * member.blocks_across + member.column);
      block[0] = static_cast<int16_t>(*member.last_dc);
    }
    const AcTable& table = *member.ac;
    size_t lookup = first_lookup();
    for (size_t at = 0; at < kLast;) {
      if (!step<kKeep, true>(table, lookup, at, block)) return false;
      if (at >= kLast) break;
      if (!step<kKeep, false>(table, lookup, at, block)) return false;
    }
    return true;
  }
};

template <bool kKeep>
HWY_NOINLINE size_t take_units_as(const Scan::Run& run) {
  BitReader reader{run.cursor};  // A local one stays in registers.
  size_t unit = run.unit;
  const HuffmanTable* dc = run.members.back().next_dc;
  do {
    for (const Scan::Member& member : run.members) {
      if (HWY_UNLIKELY(!reader.take_block<kKeep>(member, dc, unit))) {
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
