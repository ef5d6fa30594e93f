#pragma once

#include "image/steps/weights.h"

// The two passes of a resize or a blur. Every instruction set gives the same bits.
namespace headrace::image::steps {

/// Between the passes a level is a signed byte around 128, which is the level xored with this. It
/// can then be multiplied as the upper half of a 16-bit lane.
inline constexpr Pixel kCentred = 0x80808080;

/// Fills `rows` rows of centred pixels. `source` starts at the pixel `weights.begin`. The stride of
/// `result` is a multiple of kMaxLanes.
void filter_across(PixelRows source, const Weights& weights, int rows, PixelRows result,
                   Canvas& scratch);

/// From centred pixels to plain ones, `width` in each row. It may write kMaxLanes past the last.
void filter_down(PixelRows source, const Weights& weights, int width, PixelRows result);

}  // namespace headrace::image::steps
