#pragma once

#include <cstddef>
#include <functional>

#include "tensor/box.h"

namespace headrace {

/// Whether elements with these strides follow one another in row-major order without a gap.
bool is_row_major(const Shape& shape, const Shape& strides);

/// How far the element at `position` lies from the first of `box`. Throws kUsage inside a byte.
int64_t byte_offset(DType dtype, const Box& box, const Shape& strides, const Shape& position);

/// Copies the elements of `shape` between two layouts.
void copy_elements(DType dtype, const Shape& shape, const std::byte* from,
                   const Shape& from_strides, std::byte* to, const Shape& to_strides);

/// Cuts `box` into boxes of whole bytes, at most `max_bytes` each, that follow one another in
/// row-major order.
void for_each_slab(DType dtype, const Box& box, uint64_t max_bytes,
                   const std::function<void(const Box&)>& visit);

}  // namespace headrace
