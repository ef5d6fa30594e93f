#include "tensor/load/element_order.h"

#include <ranges>

namespace headrace::loading {

std::optional<ElementOrder> ElementOrder::of(const Piece& piece, Range extent) {
  ElementOrder order;
  order.box_ = piece.box;
  order.extent_ = extent;
  order.bits_ = bits_of(piece.dtype);
  for (size_t d = 0; d < piece.box.shape.size(); ++d) {
    if (piece.box.shape[d] == 1) continue;
    order.axes_.push_back({d, piece.box.shape[d], piece.chunk.strides[d] * order.bits_});
  }
  std::ranges::sort(order.axes_, std::greater(), &Axis::stride_bits);

  int64_t inner_bits = order.bits_;
  int64_t inner_elements = 1;
  for (Axis& axis : std::views::reverse(order.axes_)) {
    if (axis.stride_bits < inner_bits) return std::nullopt;
    inner_bits += (axis.count - 1) * axis.stride_bits;
    axis.inner_elements = std::exchange(inner_elements, inner_elements * axis.count);
  }
  // A cut between two bytes must not give boxes that end inside one.
  const bool in_pairs =
      order.bits_ == 4 && !order.axes_.empty() && order.axes_.back().count % 2 == 0;
  if (order.bits_ % 8 != 0 && !in_pairs) return std::nullopt;
  return order;
}

std::vector<Box> ElementOrder::boxes(int64_t first, int64_t last) const {
  std::vector<Box> boxes;
  if (first < last) split(0, box_, first, last, boxes);
  return boxes;
}

bool ElementOrder::is_row_major() const {
  return std::ranges::is_sorted(axes_, {}, &Axis::dimension);
}

int64_t ElementOrder::bits_to(Address address) const {
  return static_cast<int64_t>(std::clamp(address, extent_.begin, extent_.end) - extent_.begin) * 8;
}

int64_t ElementOrder::starting_by(int64_t bit) const {
  if (bit < 0) return 0;
  int64_t before = 0;
  for (const Axis& axis : axes_) {
    const int64_t index = std::min(bit / axis.stride_bits, axis.count - 1);
    bit -= index * axis.stride_bits;
    before += index * axis.inner_elements;
  }
  return before + 1;
}

void ElementOrder::split(size_t depth, const Box& box, int64_t first, int64_t last,
                         std::vector<Box>& boxes) const {
  if (depth == axes_.size()) return boxes.push_back(box);
  const Axis& axis = axes_[depth];
  const auto slice = [&](int64_t index, int64_t count) {
    Box part = box;
    part.origin[axis.dimension] += index;
    part.shape[axis.dimension] = count;
    return part;
  };
  const int64_t inner = axis.inner_elements;
  const int64_t begin = ceil_div(first, inner);
  const int64_t end = last / inner;
  if (begin > end) return split(depth + 1, slice(end, 1), first % inner, last % inner, boxes);
  if (first % inner != 0) split(depth + 1, slice(begin - 1, 1), first % inner, inner, boxes);
  if (begin < end) boxes.push_back(slice(begin, end - begin));
  if (last % inner != 0) split(depth + 1, slice(end, 1), 0, last % inner, boxes);
}

}  // namespace headrace::loading
