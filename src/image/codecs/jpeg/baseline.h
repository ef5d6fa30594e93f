#pragma once

#include "image/codecs/jpeg/markers.h"
#include "image/codecs/jpeg/plane.h"
#include "image/codecs/jpeg/scan.h"
#include "image/pixels.h"

namespace headrace::image::jpeg {

/// Decodes the files that `parse_baseline` accepts, one row of units at a time. At full size the
/// pixels are libjpeg's, and at a reduced one they come from the means of its samples. It keeps its
/// memory between images.
class BaselineDecoder {
 public:
  /// As `Codec::read`.
  PixelRows read(const Frame& frame, const Rect& region, int reduction, Canvas& canvas);

 private:
  Scan scan_;
  std::array<Plane, 3> planes_;
};

}  // namespace headrace::image::jpeg
