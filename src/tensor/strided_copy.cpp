#include "tensor/strided_copy.h"

#include <cstring>

#include "base/error.h"

namespace headrace {
namespace {

int64_t whole_bytes(DType dtype, int64_t elements) {
  const int64_t bits = elements * bits_of(dtype);
  if (bits % 8 != 0) {
    fail(ErrorKind::kUsage, "the slice cuts {} inside a byte; move its bounds to whole bytes",
         name_of(dtype));
  }
  return bits / 8;
}

/// The runs of a column shard are too short for the processor to fetch ahead by itself. Asking for
/// both ends of a later run makes the copy about half again as fast.
void copy_prefetching(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                      int64_t count, int64_t run) {
  constexpr int64_t kCacheLine = 64;
  constexpr int64_t kBytesAhead = 2048;
  const int64_t ahead = ceil_div(kBytesAhead, run);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t at = 0; at < run && i + ahead < count; at += kCacheLine) {
      __builtin_prefetch(from + (i + ahead) * from_stride + at, 0);
      __builtin_prefetch(to + (i + ahead) * to_stride + at, 1);
    }
    std::memcpy(to + i * to_stride, from + i * from_stride, run);
  }
}

void copy_runs(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
               int64_t count, int64_t run) {
  if (run >= 64 && run <= 4096)
    return copy_prefetching(from, from_stride, to, to_stride, count, run);
  const auto loop = [&](auto size) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(to + i * to_stride, from + i * from_stride, size);
    }
  };
  // A transposed tensor moves element by element; a constant size makes each a single move.
  switch (run) {
    case 1:
      return loop(std::integral_constant<size_t, 1>());
    case 2:
      return loop(std::integral_constant<size_t, 2>());
    case 4:
      return loop(std::integral_constant<size_t, 4>());
    case 8:
      return loop(std::integral_constant<size_t, 8>());
    default:
      return loop(run);
  }
}

}  // namespace

int64_t byte_distance(DType dtype, const Shape& origin, const Shape& position,
                      const Shape& strides) {
  int64_t elements = 0;
  for (size_t d = 0; d < strides.size(); ++d) elements += (position[d] - origin[d]) * strides[d];
  return whole_bytes(dtype, elements);
}

void copy_elements(DType dtype, const Shape& shape, const std::byte* from,
                   const Shape& from_strides, std::byte* to, const Shape& to_strides) {
  if (element_count(shape) == 0) return;
  StoredChunk chunk{.box = Box::whole(shape), .strides = from_strides};
  Shape strides = to_strides;
  // A stored chunk runs forwards, so an axis that does not is walked from its other end.
  for (size_t d = 0; d < shape.size(); ++d) {
    if (from_strides[d] >= 0) continue;
    from += whole_bytes(dtype, (shape[d] - 1) * from_strides[d]);
    to += whole_bytes(dtype, (shape[d] - 1) * to_strides[d]);
    chunk.strides[d] = -from_strides[d];
    strides[d] = -to_strides[d];
  }
  const StridedCopy copy(chunk, dtype, chunk.box, strides);
  const Range extent = copy.extent();
  copy.apply(extent.begin, {from, extent.end - extent.begin}, to);
}

StridedCopy::StridedCopy(const StoredChunk& chunk, DType dtype, const Box& box,
                         const Shape& strides) {
  std::vector<Axis> in_elements;
  for (size_t d = 0; d < box.shape.size(); ++d) {
    if (box.shape[d] > 1) in_elements.push_back({box.shape[d], chunk.strides[d], strides[d]});
  }
  std::ranges::sort(in_elements, {}, &Axis::from_stride);

  int64_t run = 1;
  for (const Axis& axis : in_elements) {
    if (axis.from_stride == run && axis.to_stride == run) {
      run *= axis.count;
      continue;
    }
    const Axis next{axis.count, whole_bytes(dtype, axis.from_stride),
                    whole_bytes(dtype, axis.to_stride)};
    if (!axes_.empty() && next.from_stride == axes_.back().count * axes_.back().from_stride &&
        next.to_stride == axes_.back().count * axes_.back().to_stride) {
      axes_.back().count *= next.count;
    } else {
      axes_.push_back(next);
    }
  }
  run_ = whole_bytes(dtype, run);

  int64_t size = run_;
  for (Axis& axis : axes_) {
    axis.inner_extent = size;
    size += (axis.count - 1) * axis.from_stride;
  }
  extent_.begin = address_of(chunk.object, chunk.offset) +
                  byte_distance(dtype, chunk.box.origin, box.origin, chunk.strides);
  extent_.end = extent_.begin + size;
}

Footprint StridedCopy::footprint() const {
  Footprint footprint{extent_.begin, static_cast<uint64_t>(run_)};
  for (const Axis& axis : axes_) footprint.repeat(axis.count, axis.from_stride);
  return footprint;
}

uint64_t StridedCopy::bytes() const {
  uint64_t bytes = run_;
  for (const Axis& axis : axes_) bytes *= axis.count;
  return bytes;
}

uint64_t StridedCopy::apply(Address address, Bytes bytes, std::byte* destination) const {
  return copy_axes(axes_.size(), static_cast<int64_t>(extent_.begin - address), bytes, destination);
}

MutableBytes StridedCopy::run_at(Address address, std::byte* destination) const {
  if (!axes_.empty() || address < extent_.begin || address >= extent_.end) return {};
  return {destination + (address - extent_.begin), extent_.end - address};
}

uint64_t StridedCopy::copy_axes(size_t depth, int64_t from, Bytes bytes, std::byte* to) const {
  const auto size = static_cast<int64_t>(bytes.size());
  if (depth == 0) {
    const int64_t first = std::max<int64_t>(from, 0);
    const int64_t count = std::min(from + run_, size) - first;
    if (count <= 0) return 0;
    to += first - from;
    // The store may have put the bytes in place already.
    if (to != bytes.data() + first) std::memcpy(to, bytes.data() + first, count);
    return count;
  }

  const Axis& axis = axes_[depth - 1];
  // The number of indices whose stored bytes start before `limit`.
  const auto starting_before = [&](int64_t limit) -> int64_t {
    if (limit <= from) return 0;
    if (axis.from_stride == 0) return axis.count;
    return std::min(axis.count, ceil_div(limit - from, axis.from_stride));
  };
  const int64_t end = starting_before(size);
  uint64_t copied = 0;
  for (int64_t i = starting_before(1 - axis.inner_extent); i < end;) {
    const int64_t start = from + i * axis.from_stride;
    if (depth == 1 && start >= 0 && start + run_ <= size) {
      const int64_t whole = starting_before(size - run_ + 1) - i;
      copy_runs(bytes.data() + start, axis.from_stride, to + i * axis.to_stride, axis.to_stride,
                whole, run_);
      copied += whole * run_;
      i += whole;
    } else {
      copied += copy_axes(depth - 1, start, bytes, to + i * axis.to_stride);
      ++i;
    }
  }
  return copied;
}

}  // namespace headrace
