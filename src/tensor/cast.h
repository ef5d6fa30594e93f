#pragma once

#include <cstddef>

#include "tensor/dtype.h"

namespace headrace {

/// Whether it is float16, bfloat16, float32 or float64.
bool can_cast(DType dtype);

/// One of those, by its name or as "fp16", "bf16", "fp32" or "fp64". Throws kUsage for any other.
DType parse_cast_dtype(std::string_view name);

/// Converts `count` elements as torch does: by way of float32, to the nearest, and ties to even.
void cast_elements(DType from, const std::byte* source, DType to, std::byte* destination,
                   size_t count);

}  // namespace headrace
