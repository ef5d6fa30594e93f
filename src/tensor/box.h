#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensor/dtype.h"

namespace headrace {

/// One value for each dimension: sizes, an origin or strides, all counted in elements.
using Shape = std::vector<int64_t>;

/// The elements from `origin` up to, not including, `origin + shape`.
struct Box {
  Shape origin;
  Shape shape;

  static Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
  auto operator<=>(const Box&) const = default;
};

/// Unset when the boxes share no element. Both must have the same number of dimensions.
std::optional<Box> intersect(const Box& a, const Box& b);

/// Throws kInvalidData for a negative size or an overflow.
int64_t element_count(const Shape& shape);
/// Throws kInvalidData as `element_count` does, and when the elements end inside a byte.
uint64_t byte_count(DType dtype, const Shape& shape);
Shape row_major_strides(const Shape& shape);

/// "[8, 4]".
std::string format_shape(const Shape& shape);
/// "[0:4, 2:4]".
std::string format_box(const Box& box);

}  // namespace headrace
