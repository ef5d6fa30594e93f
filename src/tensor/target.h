#pragma once

#include <cstddef>
#include <string>

#include "tensor/box.h"

namespace headrace {

/// One box of a stored tensor that a rank wants, and the memory that receives it.
struct TensorTarget {
  std::string name;
  Box box;
  std::byte* data = nullptr;  ///< Where the box's first element goes, in the stored dtype.
  Shape strides;              ///< Of the destination, in elements; empty means row-major.
  bool staged = false;        ///< If so it goes to the `TileSink`, and has no `data` or `strides`.
  bool flat = false;          ///< Whether, being staged, it takes flat tiles too.
};

}  // namespace headrace
