#pragma once

#include <vector>

#include "base/bytes.h"
#include "tensor/footprint.h"
#include "tensor/index.h"

namespace headrace {

/// Moves one box of a stored chunk to its destination, from stored bytes that arrive in any pieces
/// and any order.
class StridedCopy {
 public:
  /// `box` is not empty and lies within the located `chunk`. `strides` are the destination's, in
  /// elements. Throws kUsage if the box cuts a dtype of fewer than 8 bits inside a byte.
  StridedCopy(const StoredChunk& chunk, DType dtype, const Box& box, const Shape& strides);

  Range extent() const { return extent_; }
  Footprint footprint() const;
  /// The size of the box.
  uint64_t bytes() const;

  /// Copies what the box takes from `bytes`, which are stored at `address`, and returns how much
  /// that was. The box's first element goes to `destination`.
  uint64_t apply(Address address, Bytes bytes, std::byte* destination) const;
  /// Where the bytes from `address` on go, if the box is one run that holds that address.
  MutableBytes run_at(Address address, std::byte* destination) const;

 private:
  /// In bytes.
  struct Axis {
    int64_t count;
    int64_t from_stride;
    int64_t to_stride;
    int64_t inner_extent = 0;  ///< Of the stored bytes under one index.
  };

  /// `from` is where this index of the outer axes starts, relative to the start of `bytes`.
  uint64_t copy_axes(size_t depth, int64_t from, Bytes bytes, std::byte* to) const;

  Range extent_;
  int64_t run_ = 0;
  std::vector<Axis> axes_;  ///< By rising `from_stride`.
};

/// Copies the elements of `shape` between two layouts in memory. Strides may be negative.
void copy_elements(DType dtype, const Shape& shape, const std::byte* from,
                   const Shape& from_strides, std::byte* to, const Shape& to_strides);

/// How many bytes after the element at `origin` the one at `position` lies. Throws kUsage if that
/// is inside a byte.
int64_t byte_distance(DType dtype, const Shape& origin, const Shape& position,
                      const Shape& strides);

}  // namespace headrace
