#pragma once

#include <optional>
#include <vector>

#include "tensor/footprint.h"
#include "tensor/load/pieces.h"

namespace headrace::loading {

/// Numbers the elements of a piece in the order in which they are stored.
class ElementOrder {
 public:
  /// Unset if there is no such order, as when elements share bytes. `extent` is the piece's.
  static std::optional<ElementOrder> of(const Piece& piece, Range extent);

  /// How many elements lie wholly before `address`.
  int64_t ended_by(Address address) const { return starting_by(bits_to(address) - bits_); }
  /// How many have a byte before it.
  int64_t begun_before(Address address) const { return starting_by(bits_to(address) - 1); }
  /// The fewest boxes that hold the elements from `first` up to `last`, in order.
  std::vector<Box> boxes(int64_t first, int64_t last) const;
  bool is_row_major() const;

 private:
  struct Axis {
    size_t dimension;
    int64_t count;
    int64_t stride_bits;
    int64_t inner_elements = 1;
  };

  int64_t bits_to(Address address) const;
  int64_t starting_by(int64_t bit) const;
  void split(size_t depth, const Box& box, int64_t first, int64_t last,
             std::vector<Box>& boxes) const;

  Box box_;
  Range extent_;
  int64_t bits_ = 0;
  std::vector<Axis> axes_;  ///< Outermost first.
};

}  // namespace headrace::loading
