#include "image/codecs/jpeg/markers.h"

#include <algorithm>

#include "base/error.h"

namespace headrace::image::jpeg {
namespace {

using namespace std::string_view_literals;

enum Marker {
  kBaselineFrame = 0xc0,
  kExtendedFrame = 0xc1,  ///< With 8-bit samples, it only allows more tables and wider quantizers.
  kHuffmanTables = 0xc4,
  kStartOfScan = 0xda,
  kQuantizationTables = 0xdb,
  kRestartInterval = 0xdd,
  kApp0 = 0xe0,
  kApp1 = 0xe1,
  kApp14 = 0xee,
  kApp15 = 0xef,
  kComment = 0xfe,
};

constexpr int kTableSlots = 4;

int byte_at(std::string_view data, size_t at) { return static_cast<uint8_t>(data[at]); }
int word_at(std::string_view data, size_t at) {
  return byte_at(data, at) << 8 | byte_at(data, at + 1);
}

struct Segment {
  int marker = 0;
  std::string_view body;
};

std::optional<Segment> take_segment(std::string_view& rest) {
  while (rest.starts_with("\xff\xff")) rest.remove_prefix(1);
  if (rest.size() < 4 || rest[0] != '\xff') return {};
  const size_t length = word_at(rest, 2);
  if (length < 2 || length + 2 > rest.size()) return {};
  const Segment segment{byte_at(rest, 1), rest.substr(4, length - 2)};
  rest.remove_prefix(length + 2);
  return segment;
}

/// No code may be all ones, so the codes must leave some of the 16-bit patterns free.
bool is_prefix_code(std::string_view definition) {
  int taken = 0;
  for (int length = 1; length <= 16; ++length) {
    taken += byte_at(definition, length - 1) << (16 - length);
  }
  return !definition.substr(16).empty() && taken < 1 << 16;
}

/// Each `read_` function is false unless the segment is well formed and of the ordinary kind.
class BaselineParser {
 public:
  std::optional<Frame> parse(std::string_view file) {
    if (!file.starts_with("\xff\xd8")) return {};
    std::string_view rest = file.substr(2);
    while (const std::optional<Segment> segment = take_segment(rest)) {
      if (!read_segment(*segment)) break;
      if (segment->marker != kStartOfScan) continue;
      frame_.segments = file.substr(2, file.size() - 2 - rest.size());
      frame_.data = rest;
      return frame_;
    }
    return {};
  }

 private:
  bool read_segment(const Segment& segment) {
    const std::string_view body = segment.body;
    switch (segment.marker) {
      case kBaselineFrame:
      case kExtendedFrame:
        return frame_.component_count == 0 && read_frame(body) && read_sampling(body);
      case kHuffmanTables:
        return read_huffman_tables(body);
      case kQuantizationTables:
        return read_quantization_tables(body);
      case kRestartInterval:
        if (body.size() != 2) return false;
        frame_.restart_interval = word_at(body, 0);
        return true;
      case kStartOfScan:
        return read_scan(body) && !holds_rgb();
      case kApp0:
        jfif_ |= body.size() >= 14 && body.starts_with("JFIF\0"sv);
        return true;
      case kApp14:
        if (body.size() >= 12 && body.starts_with("Adobe")) adobe_transform_ = byte_at(body, 11);
        return true;
      default:
        return (segment.marker > kApp0 && segment.marker <= kApp15) || segment.marker == kComment;
    }
  }

  bool read_frame(std::string_view body) {
    constexpr int kLongestSide = 65500;  // As in libjpeg.
    if (body.size() < 6 || byte_at(body, 0) != 8) return false;
    frame_.height = word_at(body, 1);
    frame_.width = word_at(body, 3);
    const size_t count = byte_at(body, 5);
    if ((count != 1 && count != 3) || body.size() != 6 + 3 * count) return false;
    frame_.component_count = count;
    for (size_t c = 0; c < count; ++c) {
      names_[c] = body[6 + 3 * c];
      quantization_slots_[c] = byte_at(body, 8 + 3 * c);
      if (quantization_slots_[c] >= kTableSlots) return false;
      if (std::count(names_.begin(), names_.begin() + c, names_[c]) != 0) return false;
    }
    return std::min(frame_.width, frame_.height) > 0 &&
           std::max(frame_.width, frame_.height) <= kLongestSide;
  }

  bool read_sampling(std::string_view body) {
    int blocks = 0;
    for (size_t c = 0; c < frame_.component_count; ++c) {
      const int across = byte_at(body, 7 + 3 * c) >> 4;
      const int down = byte_at(body, 7 + 3 * c) & 15;
      if (std::min(across, down) < 1 || std::max(across, down) > 2) return false;
      if (frame_.component_count == 1) return true;  // Its unit is one block, whatever it says.
      frame_.components[c].blocks_across = across;
      frame_.components[c].blocks_down = down;
      frame_.blocks_across = std::max(frame_.blocks_across, across);
      frame_.blocks_down = std::max(frame_.blocks_down, down);
      blocks += across * down;
    }
    // libjpeg does not interpolate a row of one or two samples.
    return blocks <= kMaxUnitBlocks && (frame_.blocks_across == 1 || frame_.width > 4);
  }

  bool read_huffman_tables(std::string_view body) {
    while (body.size() > 16) {
      const int kind = byte_at(body, 0) >> 4;
      const int slot = byte_at(body, 0) & 15;
      size_t symbols = 0;
      for (size_t length = 1; length <= 16; ++length) symbols += byte_at(body, length);
      if (kind > 1 || slot >= kTableSlots || symbols > 256 || 17 + symbols > body.size()) break;
      (kind == 0 ? dc_codes_ : ac_codes_)[slot] = body.substr(1, 16 + symbols);
      body.remove_prefix(17 + symbols);
    }
    return body.empty();
  }

  bool read_quantization_tables(std::string_view body) {
    while (!body.empty()) {
      const int wide = byte_at(body, 0) >> 4;
      const int slot = byte_at(body, 0) & 15;
      const size_t length = wide == 0 ? 64 : 128;
      if (wide > 1 || slot >= kTableSlots || 1 + length > body.size()) break;
      quantizers_[slot] = body.substr(1, length);
      body.remove_prefix(1 + length);
    }
    return body.empty();
  }

  bool read_scan(std::string_view body) {
    const size_t count = frame_.component_count;
    constexpr std::string_view kWholeBlocks = "\0\x3f\0"sv;
    if (count == 0 || body.size() != 4 + 2 * count || byte_at(body, 0) != static_cast<int>(count) ||
        !body.ends_with(kWholeBlocks)) {
      return false;
    }
    for (size_t c = 0; c < count; ++c) {
      const int slots = byte_at(body, 2 + 2 * c);
      if (body[1 + 2 * c] != names_[c] || !find_tables(c, slots >> 4, slots & 15)) return false;
    }
    return true;
  }

  bool find_tables(size_t c, int dc_slot, int ac_slot) {
    if (std::max(dc_slot, ac_slot) >= kTableSlots) return false;
    Component& component = frame_.components[c];
    const std::string_view dc = component.dc_codes = dc_codes_[dc_slot];
    const std::string_view ac = component.ac_codes = ac_codes_[ac_slot];
    const std::string_view table = quantizers_[quantization_slots_[c]];
    if (dc.empty() || ac.empty() || table.empty()) return false;
    for (size_t i = 0; i < 64; ++i) {
      component.quantizers[i] = table.size() == 64 ? byte_at(table, i) : word_at(table, 2 * i);
    }
    return is_prefix_code(dc) && is_prefix_code(ac) &&
           std::ranges::all_of(dc.substr(16), [](uint8_t size) { return size < 16; });
  }

  /// No field says so; these are libjpeg's rules.
  bool holds_rgb() const {
    if (frame_.component_count == 1 || jfif_) return false;
    return adobe_transform_ ? *adobe_transform_ == 0 : names_ == std::array{'R', 'G', 'B'};
  }

  Frame frame_;
  std::array<char, 3> names_{};
  std::array<int, 3> quantization_slots_{};
  std::array<std::string_view, kTableSlots> quantizers_;
  std::array<std::string_view, kTableSlots> dc_codes_;
  std::array<std::string_view, kTableSlots> ac_codes_;
  bool jfif_ = false;
  std::optional<int> adobe_transform_;
};

}  // namespace

std::optional<Frame> parse_baseline(std::string_view file) { return BaselineParser().parse(file); }

void require_end_marker(std::string_view data) {
  if (data.rfind("\xff\xd9") == std::string_view::npos) {
    fail(ErrorKind::kInvalidData, "the JPEG file has no end marker; is it cut off?");
  }
}

void add_metadata(std::string_view segment, Metadata& found) {
  // EXIF data that is too long for one segment goes on in the next.
  if (segment.starts_with(kExifPrefix)) found.exif += segment.substr(kExifPrefix.size());
  if (segment.starts_with("http://ns.adobe.com/xap/1.0/")) found.xmp = segment;
}

void read_metadata(const Frame& frame, Metadata& found) {
  std::string_view rest = frame.segments;
  while (const std::optional<Segment> segment = take_segment(rest)) {
    if (segment->marker == kApp1) add_metadata(segment->body, found);
  }
}

}  // namespace headrace::image::jpeg
