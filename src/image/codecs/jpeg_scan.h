#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "image/codecs/huffman.h"

struct jpeg_decompress_struct;

namespace headrace::image {

/// Stands in for libjpeg's Huffman decoder, where most of a photo's time goes. It gives the same
/// coefficients, but takes several symbols a step, and only passes over the blocks outside a crop.
class ScanDecoder {
 public:
  /// Takes over from a decompressor that has been started and cropped but has given no row, if the
  /// file is baseline with one scan. `left` is where the crop starts. It must outlive the rows.
  void attach(jpeg_decompress_struct& info, unsigned left);

 private:
  using Block = int16_t[64];

  struct BitReader {
    const uint8_t* next = nullptr;
    uint64_t bits = 0;  ///< The next one is the highest.
    unsigned count = 0;

    void refill();
    void drop(unsigned length);
    /// The coefficient of the `mask`'s worth of bits that end after `length`.
    int value(unsigned length, int mask) const;
    /// One symbol and its coefficient.
    HuffmanCode read(const HuffmanTable& table, int& coefficient);
    void decode_ac(const AcTable& table, Block& block);
    void skip_ac(const AcTable& table);
  };

  /// One block of a minimum coded unit.
  struct Member {
    const HuffmanTable* dc = nullptr;
    const AcTable* ac = nullptr;
    int component = 0;
  };

  void start_segment();
  /// Null `blocks` are not wanted. Wanted ones hold zeros.
  void decode_unit(Block** blocks);

  std::array<HuffmanTable, 4> dc_tables_;
  std::array<AcTable, 4> ac_tables_;
  std::vector<Member> members_;
  std::array<uint16_t, 4> last_dc_{};

  unsigned columns_ = 0;  ///< Of units.
  unsigned first_column_ = 0;
  unsigned end_column_ = 0;
  unsigned column_ = 0;

  // Restart markers divide a scan into segments of `interval_` units.
  std::string_view unread_;
  unsigned interval_ = 0;
  unsigned units_left_ = 0;
  unsigned segments_ = 0;
  std::vector<uint8_t> segment_;  ///< Without its stuffed bytes.
  const uint8_t* segment_end_ = nullptr;
  BitReader reader_;
};

}  // namespace headrace::image
