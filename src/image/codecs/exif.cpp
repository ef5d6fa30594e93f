#include "image/codecs/exif.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <optional>

namespace headrace::image {
namespace {

std::optional<size_t> orientation_in_exif(std::string_view tiff) {
  while (tiff.starts_with(kExifPrefix)) tiff.remove_prefix(kExifPrefix.size());
  const bool little_endian = tiff.starts_with("II");
  if (!little_endian && !tiff.starts_with("MM")) return std::nullopt;
  const auto number = [&](size_t at, size_t size) {
    size_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (little_endian ? size - 1 - i : i)]);
    }
    return value;
  };
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  // For each of TIFF's types that Pillow reads as a whole number or a fraction; otherwise 0.
  constexpr auto kTypeBytes = std::to_array<size_t>({0, 0, 0, 2, 4, 8, 1, 0, 2, 4, 8});
  const size_t directory = number(4, 4);
  std::optional<size_t> value;
  for (size_t i = 0, count = number(directory, 2); i < count; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const size_t type = number(entry + 2, 2);
    const size_t bytes = type < kTypeBytes.size() ? kTypeBytes[type] : 0;
    const size_t values = number(entry + 4, 4);
    if (values == 0) continue;
    // Values that do not fit in the entry are elsewhere.
    const size_t at = bytes * values > 4 ? number(entry + 8, 4) : entry + 8;
    const size_t above = number(at, std::min<size_t>(bytes, 4));
    const size_t below = bytes == 8 ? number(at + 4, 4) : 1;
    value = below > 0 && above % below == 0 ? above / below : 0;
  }
  return value;
}

/// It is written as an attribute or as an element.
size_t orientation_in_xmp(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at = xmp.find(kName); at != std::string_view::npos; at = xmp.find(kName)) {
    xmp.remove_prefix(at + kName.size());
    for (const std::string_view opening : {"=\"", ">"}) {
      if (!xmp.starts_with(opening) || xmp.size() == opening.size()) continue;
      const auto digit = static_cast<unsigned char>(xmp[opening.size()]);
      if (std::isdigit(digit) != 0) return digit - '0';
    }
  }
  return 0;
}

}  // namespace

Orientation find_orientation(const Metadata& metadata) {
  const std::optional<size_t> tag = orientation_in_exif(metadata.exif);
  const size_t value = tag ? *tag : orientation_in_xmp(metadata.xmp);
  return {.transpose = value >= 5 && value <= 8,
          .mirror_x = value == 2 || value == 3 || value == 6 || value == 7,
          .mirror_y = value == 3 || value == 4 || value == 7 || value == 8};
}

}  // namespace headrace::image
