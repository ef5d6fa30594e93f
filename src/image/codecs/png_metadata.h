#pragma once

#include "image/codecs/exif.h"

namespace headrace::image {

/// From the eXIf chunk and from text chunks, before or after the pixels. libpng would give those
/// after the pixels only once it has decoded them, too late to choose the crop.
Metadata png_metadata(std::string_view file);

}  // namespace headrace::image
