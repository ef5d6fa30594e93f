#pragma once

#include "image/steps/plan.h"

namespace headrace::image::steps {

/// `output` is one image of `format`'s size, type and layout.
void write_erasure(const Erasure& erasure, const Transform& format, std::byte* output);

}  // namespace headrace::image::steps
