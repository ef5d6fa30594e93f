#include "tensor/box.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace headrace {

std::optional<Box> intersect(const Box& a, const Box& b) {
  // Most boxes that are tried miss, so nothing is allocated for them.
  for (size_t d = 0; d < a.shape.size(); ++d) {
    if (std::min(a.origin[d] + a.shape[d], b.origin[d] + b.shape[d]) <=
        std::max(a.origin[d], b.origin[d])) {
      return std::nullopt;
    }
  }
  Box common = a;
  for (size_t d = 0; d < a.shape.size(); ++d) {
    common.origin[d] = std::max(a.origin[d], b.origin[d]);
    common.shape[d] =
        std::min(a.origin[d] + a.shape[d], b.origin[d] + b.shape[d]) - common.origin[d];
  }
  return common;
}

int64_t element_count(const Shape& shape) {
  // Empty dimensions are left out of the product, so that strides cannot overflow either.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product)) {
      fail(ErrorKind::kInvalidData, "shape {} is negative or too large", format_shape(shape));
    }
    empty = empty || size == 0;
  }
  return empty ? 0 : product;
}

uint64_t byte_count(DType dtype, const Shape& shape) {
  int64_t bits = 0;
  if (__builtin_mul_overflow(element_count(shape), bits_of(dtype), &bits)) {
    fail(ErrorKind::kInvalidData, "shape {} is too large", format_shape(shape));
  }
  if (bits % 8 != 0) {
    fail(ErrorKind::kInvalidData, "shape {} of {} ends inside a byte", format_shape(shape),
         name_of(dtype));
  }
  return bits / 8;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d) {
    strides[d - 2] = strides[d - 1] * std::max<int64_t>(shape[d - 1], 1);
  }
  return strides;
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string format_box(const Box& box) {
  std::vector<std::string> ranges;
  ranges.reserve(box.shape.size());
  for (size_t d = 0; d < box.shape.size(); ++d) {
    ranges.push_back(fmt::format("{}:{}", box.origin[d], box.origin[d] + box.shape[d]));
  }
  return fmt::format("[{}]", fmt::join(ranges, ", "));
}

}  // namespace headrace
