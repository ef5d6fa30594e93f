#include "image/codecs/exif.h"

namespace headrace::image {

Orientation exif_orientation(Bytes tiff) {
  const bool little_endian = text_of(tiff).starts_with("II");
  const auto number = [&](size_t at, size_t size) {
    size_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (little_endian ? size - 1 - i : i)]);
    }
    return value;
  };
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const size_t directory = number(4, 4);
  for (size_t i = 0, count = number(directory, 2); i < count; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const size_t value = number(entry + 8, 2);
    return {.transpose = value >= 5 && value <= 8,
            .mirror_x = value == 2 || value == 3 || value == 6 || value == 7,
            .mirror_y = value == 3 || value == 4 || value == 7 || value == 8};
  }
  return {};
}

}  // namespace headrace::image
