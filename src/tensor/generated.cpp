#include "tensor/generated.h"

#include <algorithm>
#include <cstring>

#include "base/random.h"

namespace headrace {

void generate_content(std::string_view name, uint64_t offset, MutableBytes out) {
  // Clears the highest exponent bit of every floating-point type.
  constexpr uint64_t kFinite = 0xbfbfbfbfbfbfbfbf;
  const uint64_t seed = hash_text(name);
  for (uint64_t position = offset / 8, skip = offset % 8; !out.empty(); ++position, skip = 0) {
    const uint64_t word = mix(seed + position) & kFinite;
    const size_t count = std::min<size_t>(8 - skip, out.size());
    if (count == 8) {
      std::memcpy(out.data(), &word, 8);
    } else {
      std::memcpy(out.data(), reinterpret_cast<const std::byte*>(&word) + skip, count);
    }
    out = out.subspan(count);
  }
}

void generate_shard(std::string_view name, const Shape& shape, const Box& box, MutableBytes out) {
  if (out.empty()) return;
  if (shape.empty()) return generate_content(name, 0, out);
  const int64_t rows = box.shape[0];
  const uint64_t row_bytes = out.size() / rows;
  const uint64_t element_bytes = out.size() / element_count(box.shape);
  const int64_t width = shape.size() > 1 ? shape[1] : 1;
  const int64_t column = shape.size() > 1 ? box.origin[1] : 0;
  for (int64_t row = 0; row < rows; ++row) {
    generate_content(name, ((box.origin[0] + row) * width + column) * element_bytes,
                     out.subspan(row * row_bytes, row_bytes));
  }
}

}  // namespace headrace
