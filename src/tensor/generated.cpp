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
  const uint64_t element_bytes = out.size() / element_count(box.shape);
  const uint64_t row_bytes = box.shape.back() * element_bytes;
  const Shape strides = row_major_strides(shape);
  for (uint64_t row = 0; row < out.size() / row_bytes; ++row) {
    int64_t first = box.origin.back();
    auto rest = static_cast<int64_t>(row);
    for (size_t d = shape.size() - 1; d-- > 0; rest /= box.shape[d]) {
      first += (box.origin[d] + rest % box.shape[d]) * strides[d];
    }
    generate_content(name, first * element_bytes, out.subspan(row * row_bytes, row_bytes));
  }
}

}  // namespace headrace
