#include "image/codecs/jpeg/huffman.h"

#include <algorithm>
#include <utility>

namespace headrace::image::jpeg {
namespace {

constexpr int kPastTheBlock = 64;

HuffmanCode code_of(int length, int symbol) {
  const int magnitude_bits = symbol & 15;
  const bool ends_block = magnitude_bits == 0 && symbol != 0xf0;
  return {static_cast<uint8_t>(length), static_cast<uint8_t>(magnitude_bits),
          static_cast<uint8_t>(length + magnitude_bits),
          static_cast<uint8_t>(ends_block ? kPastTheBlock : (symbol >> 4) + 1)};
}

}  // namespace

bool HuffmanTable::assign(std::string_view definition) {
  const auto* counts = reinterpret_cast<const uint8_t*>(definition.data());
  const uint8_t* symbols = counts + 16;
  const size_t count = definition.size() - 16;
  bool changed = count != codes_.size();
  codes_.reserve(256);
  codes_.resize(count);
  for (int length = 1, bits = 0, place = 0; length <= 16; ++length, bits *= 2) {
    offset_[length] = place - bits;
    for (int i = 0; i < counts[length - 1]; ++i, ++place, ++bits) {
      const HuffmanCode code = code_of(length, symbols[place]);
      changed |= std::exchange(codes_[place], code) != code;
    }
    limit_[length] = bits << (16 - length);
  }
  if (changed) fill_lookup(short_codes_.data(), kShortBits, {});
  return changed;
}

void HuffmanTable::fill_lookup(HuffmanCode* lookup, int bits, HuffmanCode none) const {
  HuffmanCode* entry = lookup;
  for (const HuffmanCode code : codes_) {
    if (code.length > bits) break;
    entry = std::fill_n(entry, 1 << (bits - code.length), code);
  }
  std::fill(entry, lookup + (1 << bits), none);
}

void AcTable::assign_with_steps(std::string_view definition) {
  if (!assign(definition)) return;
  ByLookup<HuffmanCode> codes;
  fill_lookup(codes.data(), kLookupBits, {.length = 16, .bits = 16});
  const auto fits = [](HuffmanCode code, int spare_bits) {
    return code.length <= spare_bits && code.magnitude_bits <= kMaxMagnitudeBits;
  };
  for (size_t i = 0; i < codes.size(); ++i) {
    const HuffmanCode first = codes[i];
    const size_t shifted = i << first.bits;
    const HuffmanCode second = codes[shifted % codes.size()];
    if (first.advance != kPastTheBlock && fits(second, kLookupBits - first.bits)) {
      const int magnitude = static_cast<int>(shifted >> kLookupBits) & first.mask();
      bits[i] = first.bits + second.bits;
      lead[i] = first.advance;
      advance[i] = first.advance + second.advance;
      first_value[i] = kCoefficients[first.mask() + magnitude];
      second_mask[i] = second.mask();
    } else {
      bits[i] = first.bits;
      lead[i] = fits(first, kLookupBits) ? 1 : kPastTheBlock;
      advance[i] = first.advance;
      first_value[i] = 0;
      second_mask[i] = first.mask();
    }
  }
  for (size_t i = 0; i < codes.size(); ++i) {
    next_lookup[i] = (kLookupBits << 8) + 64 - kLookupBits - bits[i];
  }
}

}  // namespace headrace::image::jpeg
