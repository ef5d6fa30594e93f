#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "image/codecs/exif.h"

// What a JPEG file says before its first scan (ITU-T T.81, annex B).
namespace headrace::image::jpeg {

/// A unit is what the standard calls an MCU: the blocks of every component for one patch of pixels.
inline constexpr int kMaxUnitBlocks = 10;

struct Component {
  int blocks_across = 1;  ///< In a unit: 1 or 2.
  int blocks_down = 1;
  std::array<uint16_t, 64> quantizers{};  ///< In zigzag order.
  std::string_view dc_codes;              ///< Checked, for `HuffmanTable::assign`.
  std::string_view ac_codes;
};

/// An ordinary baseline file, which it borrows from.
struct Frame {
  int width = 0;
  int height = 0;
  int blocks_across = 1;  ///< The most of any component.
  int blocks_down = 1;
  size_t component_count = 0;  ///< Y alone, or Y, Cb and Cr.
  std::array<Component, 3> components;
  unsigned restart_interval = 0;  ///< In units; zero for none.
  std::string_view segments;      ///< From after the start marker to `data`.
  std::string_view data;          ///< From the scan's first bit to the end of the file.
};

/// Accepts 8-bit grey or YCbCr in one Huffman-coded scan, with no component at less than half the
/// resolution. Gives nothing for any other file, valid or not.
std::optional<Frame> parse_baseline(std::string_view file);

/// Decoding stops at the crop's last row, so it may never reach the place of a cut. This finds one.
void require_end_marker(std::string_view data);

/// Takes what one APP1 segment holds.
void add_metadata(std::string_view segment, Metadata& found);
void read_metadata(const Frame& frame, Metadata& found);

}  // namespace headrace::image::jpeg
