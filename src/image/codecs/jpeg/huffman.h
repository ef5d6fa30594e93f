#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

// JPEG's Huffman codes (ITU-T T.81, annexes C and F), as tables that take two symbols a step.
namespace headrace::image::jpeg {

/// A code, and what its symbol says: a run of zeros, and how many bits of magnitude follow.
struct alignas(4) HuffmanCode {
  uint8_t length = 0;  ///< Zero if the bits are no code.
  uint8_t magnitude_bits = 0;
  uint8_t bits = 0;  ///< The sum of those two.
  /// How far an AC symbol moves along its block; the end-of-block symbols move past the end.
  uint8_t advance = 0;

  int mask() const { return (1 << magnitude_bits) - 1; }
  bool operator==(const HuffmanCode&) const = default;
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
  const HuffmanCode& find_short(uint64_t bits) const {
    return short_codes_[bits >> (64 - kShortBits)];
  }
  /// The same for the others, or null.
  const HuffmanCode* find_long(uint64_t bits) const {
    const auto window = static_cast<int>(bits >> 48);
    int length = kShortBits + 1;
    for (int i = kShortBits + 1; i <= 16; ++i) length += window >= limit_[i] ? 1 : 0;
    return length > 16 ? nullptr : &codes_[(window >> (16 - length)) + offset_[length]];
  }

 protected:
  /// Gives each pattern of `bits` bits the code that it starts with, or `none`.
  void fill_lookup(HuffmanCode* lookup, int bits, HuffmanCode none) const;

 private:
  static constexpr int kShortBits = 8;

  std::array<HuffmanCode, 1 << kShortBits> short_codes_{};
  std::vector<HuffmanCode> codes_;  ///< In the order of their bits, so the shortest first.
  std::array<int, 17> limit_{};     ///< By length: the first 16 bits that start a longer code.
  std::array<int, 17> offset_{};    ///< By length: from a code's bits to its place in `codes_`.
};

/// Adds steps for the AC coefficients, which are nearly all of a file. The next `kLookupBits` bits
/// choose a step: two symbols if both codes lie within them, or else one, which then counts as the
/// second and is led by a zero. The last magnitude may reach past those bits.
///
/// Each step waits for the one before, so it must find its fields in the nearest cache. That is why
/// each field has its own array, and why a wider lookup is slower.
class AcTable : public HuffmanTable {
 public:
  static constexpr int kLookupBits = 10;
  /// The most that 8-bit samples need. A symbol with more gets no step, like a long code.
  static constexpr int kMaxMagnitudeBits = 10;

  template <typename T>
  using ByLookup = std::array<T, 1 << kLookupBits>;

  void assign_with_steps(std::string_view definition);

  /// Where the next lookup's bits are in the 64 that start with this one's: their lowest in the low
  /// byte, and their number in the high one.
  ByLookup<uint16_t> next_lookup;
  ByLookup<uint8_t> bits;
  /// The first symbol's advance. A step that this takes to the end of the block does not apply,
  /// since its second symbol belongs to the next block. It is 64 where there is no step.
  ByLookup<uint8_t> lead;
  ByLookup<uint8_t> advance;
  ByLookup<int16_t> first_value;
  ByLookup<uint16_t> second_mask;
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
