#include "tensor/formats/row_major.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"

namespace headrace {
namespace {

int64_t exact_bytes(DType dtype, int64_t elements) {
  const int bits = bits_of(dtype);
  if (elements % 8 * bits % 8 != 0) {
    fail(ErrorKind::kUsage, "a tensor of {} cannot be cut inside a byte", name_of(dtype));
  }
  return elements / 8 * bits + elements % 8 * bits / 8;
}

/// One loop of a copy, with its steps in bytes.
struct Loop {
  int64_t count;
  int64_t from_step;
  int64_t to_step;
};

void copy_runs(const Loop* loop, const Loop* end, size_t run, const std::byte* from,
               std::byte* to) {
  for (int64_t i = 0; i < loop->count; ++i) {
    if (loop + 1 == end) {
      std::memcpy(to + i * loop->to_step, from + i * loop->from_step, run);
    } else {
      copy_runs(loop + 1, end, run, from + i * loop->from_step, to + i * loop->to_step);
    }
  }
}

}  // namespace

bool is_row_major(const Shape& shape, const Shape& strides) {
  const Shape dense = row_major_strides(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && strides[d] != dense[d]) return false;
  }
  return true;
}

int64_t byte_offset(DType dtype, const Box& box, const Shape& strides, const Shape& position) {
  int64_t elements = 0;
  for (size_t d = 0; d < strides.size(); ++d) {
    elements += (position[d] - box.origin[d]) * strides[d];
  }
  return exact_bytes(dtype, elements);
}

void copy_elements(DType dtype, const Shape& shape, const std::byte* from,
                   const Shape& from_strides, std::byte* to, const Shape& to_strides) {
  if (element_count(shape) == 0) return;
  int64_t run = 1;
  size_t outer = shape.size();
  for (; outer > 0; --outer) {
    const size_t d = outer - 1;
    if (shape[d] > 1 && (from_strides[d] != run || to_strides[d] != run)) break;
    run *= shape[d];
  }
  std::vector<Loop> loops = {{1, 0, 0}};
  for (size_t d = 0; d < outer; ++d) {
    if (shape[d] == 1) continue;
    loops.push_back(
        {shape[d], exact_bytes(dtype, from_strides[d]), exact_bytes(dtype, to_strides[d])});
  }
  copy_runs(loops.data(), loops.data() + loops.size(), exact_bytes(dtype, run), from, to);
}

void for_each_slab(DType dtype, const Box& box, uint64_t max_bytes,
                   const std::function<void(const Box&)>& visit) {
  const uint64_t bytes = byte_count(dtype, box.shape);
  const auto cut = std::ranges::find_if(box.shape, [](int64_t size) { return size > 1; });
  if (bytes <= max_bytes || cut == box.shape.end()) {
    if (bytes > 0) visit(box);
    return;
  }
  const size_t d = cut - box.shape.begin();
  const int64_t row_bits = element_count(box.shape) / *cut * bits_of(dtype);
  // Rows go in groups that fill whole bytes.
  const int64_t group = 8 / std::gcd<int64_t>(row_bits, 8);
  const int64_t rows = std::max<int64_t>(max_bytes * 8 / row_bits / group, 1) * group;
  for (int64_t done = 0; done < *cut; done += rows) {
    Box slab = box;
    slab.origin[d] += done;
    slab.shape[d] = std::min(rows, *cut - done);
    if (slab.shape[d] == 1) {
      for_each_slab(dtype, slab, max_bytes, visit);
    } else if (byte_count(dtype, slab.shape) <= max_bytes) {
      visit(slab);
    } else {
      fail(ErrorKind::kUsage, "rows of {} {} end inside a byte; raise the memory budget",
           name_of(dtype), format_shape(box.shape));
    }
  }
}

}  // namespace headrace
