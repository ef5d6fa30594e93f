#pragma once

#include "base/bytes.h"

namespace headrace::image {

/// How to turn a stored image upright: transpose first, then mirror.
struct Orientation {
  bool transpose = false;
  bool mirror_x = false;
  bool mirror_y = false;
};

/// Missing or malformed data leaves the image as it is stored.
Orientation exif_orientation(Bytes tiff);

}  // namespace headrace::image
