#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace headrace::image {

/// Bytes that are not text.
struct Blob {
  std::string bytes;
};

/// A list or a mapping, as JSON. Like Python's, it may hold NaN and Infinity.
struct Json {
  std::string text;
};

/// One value of a table, or one member of a tar sample. A missing value is `std::monostate`.
using Cell = std::variant<std::monostate, bool, int64_t, double, std::string, Blob, Json>;

/// One sample's cell for each of `Dataset::field_names`.
using Fields = std::vector<Cell>;

}  // namespace headrace::image
