#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace headrace {

/// The one key of a header that names no tensor.
inline constexpr std::string_view kSafetensorsMetadataKey = "__metadata__";

struct JsonEvent {
  enum class Kind { kObject, kArray, kEnd, kString, kUnsigned, kNull, kOther };

  Kind kind = Kind::kOther;
  /// The keys that lead to the value; an element of an array has an empty one. A container's
  /// kEnd has the container's own path.
  std::span<const std::string> path;
  std::string_view text;
  uint64_t number = 0;
};

/// Reports each value in order without building a tree, so that memory does not depend on what a
/// file holds. Throws kInvalidData for bad JSON.
void scan_json(std::string_view json, const std::function<void(const JsonEvent&)>& visit);

/// Python writes NaN and Infinity, which JSON lacks. This puts a zero of the same width for each.
std::string without_python_numbers(std::string json);

/// `text` as a JSON string. Throws kUsage unless it is UTF-8.
std::string quote_json(std::string_view text);

}  // namespace headrace
