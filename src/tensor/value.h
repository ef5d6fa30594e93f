#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace headrace {

/// A Python value as plain data.
struct Value {
  enum class Kind : uint8_t {
    kNone,
    kBool,    ///< `integer`
    kInt,     ///< `integer`
    kBigInt,  ///< `text` is little-endian two's complement.
    kFloat,   ///< `real`
    kString,  ///< `text` is UTF-8.
    kBytes,   ///< `text`
    kList,    ///< `items`
    kTuple,   ///< `items`
    /// `items` alternate between key and value. `text` is empty, "collections.OrderedDict",
    /// "collections.Counter" or "collections.defaultdict".
    kDict,
    /// The constant named `text`, such as "torch.bfloat16".
    kConstant,
    /// The result of calling the harmless class named `text` with `items`, such as "torch.Size".
    kCall,
    /// A tensor inside a plain value: `items` are its dtype's name, shape and row-major bytes.
    /// `text` is empty for torch's, else see formats/numpy_values.h.
    kInlineTensor,
    /// An object that only running code could rebuild. `text` names its class.
    kUnknown,
    /// In a structure, the place of the tensor or plain value whose flat name is `text`.
    kLeaf,
  };

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<Value> items;
  /// At most one: the state that a call's result is given, the factory of a defaultdict, or the
  /// attributes of an OrderedDict, where torch keeps the versions of modules.
  std::vector<Value> attributes;

  static Value of_bool(bool value) { return {.kind = Kind::kBool, .integer = value ? 1 : 0}; }
  static Value of_int(int64_t value) { return {.kind = Kind::kInt, .integer = value}; }
  static Value of_float(double value) { return {.kind = Kind::kFloat, .real = value}; }
  static Value of_string(std::string text) { return of(Kind::kString, std::move(text)); }
  static Value of(Kind kind, std::string text) { return {.kind = kind, .text = std::move(text)}; }
  static Value call(std::string_view name, std::vector<Value> arguments) {
    return {.kind = Kind::kCall, .text = std::string(name), .items = std::move(arguments)};
  }
  static Value holding(Kind kind, std::vector<Value> items) {
    return {.kind = kind, .items = std::move(items)};
  }

  bool operator==(const Value&) const = default;
};

}  // namespace headrace
