#include "image/codecs/jpeg/huffman.h"

#include <algorithm>

namespace headrace::image::jpeg {

bool HuffmanTable::assign(std::string_view definition) {
  const auto* counts = reinterpret_cast<const uint8_t*>(definition.data());
  const uint8_t* symbols = counts + 16;
  codes_.reserve(256);
  size_t place = 0;
  bool changed = false;
  for (int length = 1, bits = 0; length <= 16; ++length, bits *= 2) {
    offset_[length] = static_cast<int>(place) - bits;
    for (int i = 0; i < counts[length - 1]; ++i, ++place, ++bits) {
      if (place == codes_.size()) codes_.emplace_back();
      HuffmanCode& code = codes_[place];
      changed |= code.length != length || code.symbol != symbols[place];
      code = {static_cast<uint8_t>(length), symbols[place]};
    }
    limit_[length] = bits << (16 - length);
  }
  if (!changed && place == codes_.size()) return false;
  codes_.resize(place);
  HuffmanCode* entry = short_codes_.data();
  for (const HuffmanCode code : codes_) {
    if (code.length > kShortBits) break;
    entry = std::fill_n(entry, 1 << (kShortBits - code.length), code);
  }
  std::fill(entry, short_codes_.data() + short_codes_.size(), HuffmanCode());
  return true;
}

void AcTable::assign_with_pairs(std::string_view definition) {
  if (!assign(definition)) return;
  fill_skips(skips.data(), kSkipBits, {});
  fill_pairs(pairs.data(), kPairBits, {});
}

// Both fill the entries whose bits start with the symbols of `before`, and have `spare_bits` more.

void AcTable::fill_skips(Skip* entry, int spare_bits, Skip before) {
  Skip* const end = entry + (1 << spare_bits);
  const uint8_t lead = before.bits == 0 ? 0 : before.advance;
  for (const HuffmanCode code : codes_) {
    if (code.length > spare_bits) break;
    const int count = 1 << (spare_bits - code.length);
    const int bits = code.length + code.magnitude_bits();
    const Skip step{static_cast<uint8_t>(before.bits + bits), lead,
                    static_cast<uint8_t>(lead + code.advance())};
    if (code.magnitude_bits() > kMaxMagnitudeBits) {
      std::fill_n(entry, count, before);
    } else if (bits >= spare_bits || step.advance >= 63) {
      std::fill_n(entry, count, step);
    } else {
      fill_skips(entry, spare_bits - bits, step);
      for (int done = 1 << (spare_bits - bits); done < count; done *= 2) {
        std::copy_n(entry, done, entry + done);
      }
    }
    entry += count;
  }
  std::fill(entry, end, before);
}

void AcTable::fill_pairs(Pair* entry, int spare_bits, Pair before) {
  Pair* const end = entry + (1 << spare_bits);
  const bool first = before.bits == 0;
  for (const HuffmanCode code : codes_) {
    if (code.length > spare_bits) break;
    const int count = 1 << (spare_bits - code.length);
    const int bits = code.length + code.magnitude_bits();
    const int mask = (1 << code.magnitude_bits()) - 1;
    // A lone symbol is led by a zero in the very next place, which is zero anyway.
    Pair step{{static_cast<uint8_t>(before.bits + bits), first ? uint8_t{1} : before.advance,
               static_cast<uint8_t>((first ? 0 : before.advance) + code.advance())},
              before.first_value,
              static_cast<uint16_t>(mask)};
    if (code.magnitude_bits() > kMaxMagnitudeBits) {
      std::fill_n(entry, count, before);
    } else if (!first || bits >= spare_bits || step.advance >= 63) {
      std::fill_n(entry, count, step);
    } else {
      // Alone, such a symbol is still led by a zero; as the first of two it brings its value.
      const int run = 1 << (spare_bits - bits);
      fill_pairs(entry, spare_bits - bits, step);
      for (int magnitude = 0; magnitude <= mask; ++magnitude) {
        const auto value = static_cast<int16_t>(extend(magnitude, mask));
        for (int i = 0; i < run; ++i) {
          Pair& pair = entry[magnitude * run + i] = entry[i];
          pair.first_value = pair.bits > bits ? value : int16_t{0};
        }
      }
    }
    entry += count;
  }
  std::fill(entry, end, before);
}

}  // namespace headrace::image::jpeg
