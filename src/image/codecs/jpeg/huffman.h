#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

// JPEG's Huffman codes (ITU-T T.81, annexes C and F), as tables that take several symbols a step.
namespace headrace::image::jpeg {

/// A symbol is a run of zeros in its high four bits, and in its low four the number of magnitude
/// bits that follow its code.
struct HuffmanCode {
  uint8_t length = 0;  ///< Zero if the bits are no code.
  uint8_t symbol = 0;

  int magnitude_bits() const { return symbol & 15; }
  /// How far an AC symbol moves along its block; the end-of-block symbols move past the end.
  int advance() const { return magnitude_bits() == 0 && symbol != 0xf0 ? 64 : (symbol >> 4) + 1; }
};

/// The coefficient that `magnitude` stands for; `mask` has a one for each of its bits.
constexpr int extend(int magnitude, int mask) {
  return magnitude - (mask & ((2 * magnitude - mask) >> 31));
}

class HuffmanTable {
 public:
  /// `definition` is how many codes have each length from 1 to 16, and then their symbols. They
  /// must form a prefix code. False if the table is this one already.
  bool assign(std::string_view definition);

  /// The code in the highest bits, if it is a short one.
  HuffmanCode find_short(uint64_t bits) const { return short_codes_[bits >> (64 - kShortBits)]; }
  /// The same for the others.
  HuffmanCode find_long(uint64_t bits) const {
    const auto window = static_cast<int>(bits >> 48);
    int length = kShortBits + 1;
    for (int i = kShortBits + 1; i <= 16; ++i) length += window >= limit_[i] ? 1 : 0;
    return length > 16 ? HuffmanCode() : codes_[(window >> (16 - length)) + offset_[length]];
  }

 protected:
  std::vector<HuffmanCode> codes_;  ///< In the order of their bits, so the shortest first.

 private:
  static constexpr int kShortBits = 8;

  std::array<HuffmanCode, 1 << kShortBits> short_codes_{};
  std::array<int, 17> limit_{};   ///< By length: the first 16 bits that start a longer code.
  std::array<int, 17> offset_{};  ///< By length: from a code's bits to its place in `codes_`.
};

/// Adds lookups for the AC coefficients, which are nearly all of a file.
class AcTable : public HuffmanTable {
 public:
  static constexpr int kPairBits = 10;
  static constexpr int kSkipBits = 11;
  /// The most that 8-bit samples need. The lookups treat a symbol with more as a long code.
  static constexpr int kMaxMagnitudeBits = 10;

  /// As many symbols as have their codes in the lookup's bits. The last one's magnitude may reach
  /// past them.
  struct alignas(4) Skip {
    uint8_t bits = 0;
    /// The advance before the last symbol. A step that this takes to the end of the block does not
    /// apply, since it has run into the next. So the default, for a long code, never does.
    uint8_t lead = 64;
    uint8_t advance = 64;
  };

  /// The same for up to two symbols, with their coefficients. A lone symbol comes second.
  struct Pair : Skip {
    int16_t first_value = 0;
    uint16_t second_mask = 0;
  };

  void assign_with_pairs(std::string_view definition);

  std::array<Pair, 1 << kPairBits> pairs;
  std::array<Skip, 1 << kSkipBits> skips;

 private:
  void fill_skips(Skip* entry, int spare_bits, Skip before);
  void fill_pairs(Pair* entry, int spare_bits, Pair before);
};

/// `extend(magnitude, mask)` is at `mask + magnitude`.
inline constexpr auto kCoefficients = [] {
  std::array<int16_t, 2 << AcTable::kMaxMagnitudeBits> values{};
  for (int mask = 0; mask < 1 << AcTable::kMaxMagnitudeBits; mask = 2 * mask + 1) {
    for (int magnitude = 0; magnitude <= mask; ++magnitude) {
      values[mask + magnitude] = static_cast<int16_t>(extend(magnitude, mask));
    }
  }
  return values;
}();

}  // namespace headrace::image::jpeg
