#include "tensor/formats/row_major.h"

#include <algorithm>
#include <numeric>

#include "base/bytes.h"

namespace headrace {

bool is_row_major(const Shape& shape, const Shape& strides) {
  const Shape dense = row_major_strides(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && strides[d] != dense[d]) return false;
  }
  return true;
}

std::optional<Slab> slab_at(DType dtype, const Box& box, uint64_t offset, uint64_t wanted,
                            uint64_t room) {
  Slab slab{box};
  uint64_t row_bits = byte_count(dtype, box.shape) * 8;
  if (box.shape.empty() && row_bits > room * 8) return std::nullopt;
  for (size_t d = 0; d < box.shape.size(); ++d) {
    row_bits /= box.shape[d];
    // Rows go in groups that fill whole bytes.
    const uint64_t group = 8 / std::gcd<uint64_t>(row_bits, 8);
    const uint64_t group_bytes = row_bits * group / 8;
    const uint64_t index = (offset - slab.offset) / group_bytes;
    slab.offset += index * group_bytes;
    slab.box.origin[d] += static_cast<int64_t>(index * group);
    const bool divisible = group == 1 && d + 1 < box.shape.size();
    if (divisible && (slab.offset != offset || group_bytes > std::min(wanted, room))) {
      slab.box.shape[d] = 1;
      continue;
    }
    const uint64_t needed =
        divisible ? wanted / group_bytes : ceil_div(offset - slab.offset + wanted, group_bytes);
    const uint64_t groups = std::min(needed, room / group_bytes);
    if (groups == 0) return std::nullopt;
    slab.box.shape[d] =
        static_cast<int64_t>(std::min(groups * group, box.shape[d] - index * group));
    break;
  }
  return slab;
}

}  // namespace headrace
