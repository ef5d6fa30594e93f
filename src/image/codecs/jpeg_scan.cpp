#include "image/codecs/jpeg_scan.h"

#include <endian.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>

// libjpeg's headers need <cstdio> first, and then this order.
// clang-format off
#include <jpeglib.h>
#include <jpegint.h>
// clang-format on

#include "base/bytes.h"
#include "base/error.h"

namespace headrace::image {
namespace {

constexpr unsigned kLast = 63;

/// Where the coefficients of a block go. Steps past the end land on the last, as in libjpeg.
constexpr auto kZigzag = [] {
  std::array<uint8_t, 192> places{};
  places.fill(kLast);
  size_t next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = std::max(diagonal - 7, 0); i <= std::min(diagonal, 7); ++i) {
      places[next++] = diagonal % 2 == 1 ? 8 * i + diagonal - i : 8 * (diagonal - i) + i;
    }
  }
  return places;
}();

[[noreturn, gnu::cold]] void fail_corrupt(const char* cause) {
  fail(ErrorKind::kInvalidData, "not a valid JPEG file: {}", cause);
}

}  // namespace

/// Leaves 56 bits or more. A step takes 31 at most, so the next lookup need not wait for this.
[[gnu::always_inline]] inline void ScanDecoder::BitReader::refill() {
  uint64_t word = 0;
  std::memcpy(&word, next, sizeof word);
  bits |= be64toh(word) >> count;
  next += (63 - count) / 8;
  count |= 56;
}

[[gnu::always_inline]] inline void ScanDecoder::BitReader::drop(unsigned length) {
  bits <<= length;
  count -= length;
}

[[gnu::always_inline]] inline int ScanDecoder::BitReader::value(unsigned length, int mask) const {
  return extend(static_cast<int>(bits >> (-length & 63)) & mask, mask);
}

[[gnu::always_inline]] inline HuffmanCode ScanDecoder::BitReader::read(const HuffmanTable& table,
                                                                       int& coefficient) {
  const HuffmanCode code = table.find(bits);
  if (code.length == 0) fail_corrupt("bad Huffman code");
  refill();
  const unsigned length = code.length + code.magnitude_bits();
  coefficient = value(length, (1 << code.magnitude_bits()) - 1);
  drop(length);
  return code;
}

// In both loops, `at` is the place of the latest coefficient.

[[gnu::always_inline]] inline void ScanDecoder::BitReader::decode_ac(const AcTable& table,
                                                                     Block& block) {
  for (size_t at = 0; at < kLast;) {
    const AcTable::Pair& step = table.pairs[bits >> (64 - AcTable::kPairBits)];
    const size_t first = at + step.lead;
    if (first < kLast) [[likely]] {
      refill();
      at += step.advance;
      const int second_value = value(step.bits, step.second_mask);
      drop(step.bits);
      block[kZigzag[first]] = step.first_value;
      block[kZigzag[at]] = static_cast<int16_t>(second_value);
    } else {
      int coefficient = 0;
      at += read(table, coefficient).advance();
      block[kZigzag[at]] = static_cast<int16_t>(coefficient);
    }
  }
}

[[gnu::always_inline]] inline void ScanDecoder::BitReader::skip_ac(const AcTable& table) {
  for (size_t at = 0; at < kLast;) {
    const AcTable::Skip& step = table.skips[bits >> (64 - AcTable::kSkipBits)];
    if (at + step.lead < kLast) [[likely]] {
      refill();
      at += step.advance;
      drop(step.bits);
    } else {
      int coefficient = 0;
      at += read(table, coefficient).advance();
    }
  }
}

void ScanDecoder::attach(jpeg_decompress_struct& info, unsigned left) {
  if (info.arith_code != 0 || jpeg_has_multiple_scans(&info) != 0) return;
  // Starting the decompressor has checked the scan's tables.
  members_.clear();
  for (const int component : std::span(info.MCU_membership, info.blocks_in_MCU)) {
    const jpeg_component_info& described = *info.cur_comp_info[component];
    HuffmanTable& dc = dc_tables_[described.dc_tbl_no];
    AcTable& ac = ac_tables_[described.ac_tbl_no];
    if (members_.empty() || members_.back().component != component) {
      const JHUFF_TBL& dc_codes = *info.dc_huff_tbl_ptrs[described.dc_tbl_no];
      const JHUFF_TBL& ac_codes = *info.ac_huff_tbl_ptrs[described.ac_tbl_no];
      dc.assign(std::span(dc_codes.bits).subspan<1>(), dc_codes.huffval);
      ac.assign_with_pairs(std::span(ac_codes.bits).subspan<1>(), ac_codes.huffval);
    }
    members_.push_back({&dc, &ac, component});
  }

  const unsigned unit_width =
      DCTSIZE / info.scale_denom * (info.num_components == 1 ? 1 : info.max_h_samp_factor);
  columns_ = info.MCUs_per_row;
  first_column_ = left / unit_width;
  end_column_ = ceil_div(left + info.output_width, unit_width);
  column_ = 0;

  unread_ = {reinterpret_cast<const char*>(info.src->next_input_byte), info.src->bytes_in_buffer};
  interval_ = info.restart_interval != 0 ? info.restart_interval : UINT_MAX;
  units_left_ = 0;
  segments_ = 0;
  // The end is checked after each unit, so there is room for the longest one past it.
  const size_t room = unread_.size() + sizeof(uint32_t) * DCTSIZE2 * (members_.size() + 1);
  if (segment_.size() < room || segment_.size() > 64 * kMiB) segment_ = std::vector<uint8_t>(room);

  info.client_data = this;
  info.entropy->decode_mcu = [](j_decompress_ptr hooked, JBLOCKROW* blocks) -> boolean {
    static_cast<ScanDecoder*>(hooked->client_data)->decode_unit(blocks);
    return TRUE;
  };
}

void ScanDecoder::start_segment() {
  if (segments_ > 0) {
    const auto expected = static_cast<char>(JPEG_RST0 + (segments_ - 1) % 8);
    if (!unread_.starts_with(expected)) fail_corrupt("a restart marker is missing");
    unread_.remove_prefix(1);
  }
  uint8_t* end = segment_.data();
  // A zero after 0xff makes that a byte of data; anything else is a marker.
  while (true) {
    const size_t length = std::min(unread_.find('\xff'), unread_.size());
    std::memcpy(end, unread_.data(), length);
    end += length;
    unread_.remove_prefix(std::min(unread_.find_first_not_of('\xff', length), unread_.size()));
    if (!unread_.starts_with('\0')) break;
    unread_.remove_prefix(1);
    *end++ = 0xff;
  }
  segment_end_ = end;
  reader_ = {segment_.data()};
  reader_.refill();
  last_dc_ = {};
  units_left_ = interval_;
  ++segments_;
}

void ScanDecoder::decode_unit(Block** blocks) {
  if (units_left_ == 0) start_segment();
  --units_left_;
  if (column_ < first_column_ || column_ >= end_column_) blocks = nullptr;
  if (++column_ == columns_) column_ = 0;

  BitReader reader = reader_;  // A local one stays in registers.
  for (const Member& member : members_) {
    int difference = 0;
    reader.read(*member.dc, difference);
    uint16_t& dc = last_dc_[member.component];
    dc += difference;
    if (blocks == nullptr) {
      reader.skip_ac(*member.ac);
    } else {
      Block& block = **blocks++;
      block[0] = static_cast<int16_t>(dc);
      reader.decode_ac(*member.ac, block);
    }
  }
  reader_ = reader;
  if (reader.next - reader.count / 8 > segment_end_) fail_corrupt("its data ends early");
}

}  // namespace headrace::image
