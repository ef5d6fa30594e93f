#pragma once

#include <optional>

#include "tensor/box.h"

namespace headrace {

/// Whether elements with these strides follow one another in row-major order without a gap.
bool is_row_major(const Shape& shape, const Shape& strides);

/// Elements of a box that follow one another in row-major order and fill whole bytes.
struct Slab {
  Box box;
  uint64_t offset = 0;  ///< In bytes, from the first element of the larger box.
};

/// The largest slab of at most `room` bytes that holds byte `offset` of `box`. It starts there and
/// takes at most `wanted` bytes, unless that would cut an element or a byte. Unset if none fits.
std::optional<Slab> slab_at(DType dtype, const Box& box, uint64_t offset, uint64_t wanted,
                            uint64_t room);

}  // namespace headrace
