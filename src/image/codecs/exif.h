#pragma once

#include <string>
#include <string_view>

namespace headrace::image {

inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

/// The parts of a file that may state its orientation. Either may be empty.
struct Metadata {
  std::string exif;  ///< A TIFF header and what follows, perhaps after `kExifPrefix`.
  std::string xmp;
};

/// How to turn a stored image upright: transpose first, then mirror.
struct Orientation {
  bool transpose = false;
  bool mirror_x = false;
  bool mirror_y = false;
};

/// EXIF decides if it has the tag, and otherwise XMP, as in Pillow. Missing or malformed data
/// leaves the image as it is stored.
Orientation find_orientation(const Metadata& metadata);

}  // namespace headrace::image
