#include "tensor/formats/numpy_values.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/bytes.h"
#include "tensor/formats/little_endian.h"
#include "tensor/formats/pickle_text.h"
#include "tensor/formats/plain_values.h"
#include "tensor/formats/row_major.h"
#include "tensor/strided_copy.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

/// The functions moved from `numpy.core` to `numpy._core` in NumPy 2.
bool is_numpy_call(Node object, std::string_view function) {
  const std::string_view name = object.name();
  return name.starts_with("numpy.") && name.ends_with(function);
}

struct NumpyType {
  std::string code;
  int64_t bytes = 0;
};

std::optional<NumpyType> numpy_type_of(Node dtype) {
  if (!dtype.is_call_of(kNumpyDtype) || dtype.arguments()[0].kind() != Kind::kString) {
    return std::nullopt;
  }
  NumpyType type{std::string(dtype.arguments()[0].text())};
  // (version, byte order, subarray, names, fields, size, alignment, flags, metadata)
  if (const Node state = dtype.state(); state.kind() == Kind::kTuple) {
    if (state[2].kind() != Kind::kNone || state[3].kind() != Kind::kNone) return std::nullopt;
    if (state.size() > 8 && (type.code == "M8" || type.code == "m8")) {
      const Node tick = state[8][1];  // (unit, count, 1, 1)
      const std::string unit = bytes_in(tick[0]).value_or("");
      if (unit != "generic") type.code += fmt::format("[{}{}]", tick[1].integer(), unit);
    }
    if (state[1].text() == ">") type.code.insert(0, ">");
  }
  const std::string_view code = std::string_view(type.code).substr(type.code.starts_with('>'));
  if (code.size() < 2 || code.size() > 24 || code.find_first_of("biufcSUMm") != 0) {
    return std::nullopt;
  }
  uint32_t size = 0;
  const char* end = code.data() + code.size();
  const std::string_view unit(std::from_chars(code.data() + 1, end, size).ptr, end);
  // A comma would make it a list of fields, which could be objects.
  if (!unit.empty() && (unit[0] != '[' || unit.find(',') != std::string_view::npos)) {
    return std::nullopt;
  }
  type.bytes = int64_t{size} * (code[0] == 'U' ? 4 : 1);
  return type;
}

/// The order of the dimensions in memory, from the slowest to the fastest.
Shape axes_in_memory(size_t dimensions, bool column_major) {
  Shape axes(dimensions);
  std::iota(axes.begin(), axes.end(), 0);
  if (column_major) std::ranges::reverse(axes);
  return axes;
}

/// `data` is row-major for `stored`, and dimension d of the result is dimension `axes[d]` of that.
std::optional<Value> numpy_elements(std::string_view kind, Node dtype, Shape stored,
                                    const Shape& axes, Node data) {
  const std::optional<NumpyType> type = numpy_type_of(dtype);
  std::optional<std::string> bytes = bytes_in(data);
  if (!type || !bytes || !std::ranges::is_permutation(axes, axes_in_memory(stored.size(), false)) ||
      (type->bytes == 0 && !stored.empty())) {
    return std::nullopt;
  }
  stored.push_back(type->bytes);
  if (std::ssize(*bytes) != element_count(stored)) return std::nullopt;
  const Shape stored_strides = row_major_strides(stored);
  Shape shape = stored;
  Shape strides = stored_strides;
  for (size_t d = 0; d < axes.size(); ++d) {
    shape[d] = stored[axes[d]];
    strides[d] = stored_strides[axes[d]];
  }
  if (!is_row_major(shape, strides)) {
    const std::string source = *bytes;
    copy_elements(DType::kU8, shape, bytes_of(source).data(), strides,
                  reinterpret_cast<std::byte*>(bytes->data()), row_major_strides(shape));
  }
  shape.pop_back();
  return inline_tensor(kind, type->code, shape, std::move(*bytes));
}

std::optional<Value> numpy_array(Node dtype, Node shape, bool column_major, Node data) {
  Shape stored = shape_of(shape);
  if (column_major) std::ranges::reverse(stored);
  return numpy_elements(kNumpyArray, dtype, stored, axes_in_memory(stored.size(), column_major),
                        data);
}

}  // namespace

bool is_numpy_object(Node object) {
  return object.name() == kNumpyDtype || is_numpy_call(object, "multiarray.scalar") ||
         is_numpy_call(object, "multiarray._reconstruct") ||
         is_numpy_call(object, "numeric._frombuffer");
}

std::optional<Value> numpy_value_of(Node object) {
  const Node arguments = object.arguments();
  if (const std::optional<NumpyType> type = numpy_type_of(object)) {
    return Value::call(kNumpyDtype, {Value::of_string(type->code)});
  }
  if (is_numpy_call(object, "multiarray.scalar")) {
    return numpy_elements(kNumpyScalar, arguments[0], {}, {}, arguments[1]);
  }
  if (is_numpy_call(object, "multiarray._reconstruct") && arguments[0].name() == kNumpyArray) {
    const Node state = object.state();  // (version, shape, dtype, is column-major, data)
    return numpy_array(state[2], state[1], state[3].integer() != 0, state[4]);
  }
  if (!is_numpy_call(object, "numeric._frombuffer")) return std::nullopt;
  // Protocol 5: (data, dtype, shape, order[, axes])
  if (arguments[3].text() == "K") {
    return numpy_elements(kNumpyArray, arguments[1], shape_of(arguments[2]), shape_of(arguments[4]),
                          arguments[0]);
  }
  return numpy_array(arguments[1], arguments[2], arguments[3].text() == "F", arguments[0]);
}

std::optional<std::string> numpy_scalar_text(const Value& value) {
  if (value.text != kNumpyScalar) return std::nullopt;
  const char kind = value.items.at(0).text.at(0);
  std::string bytes = value.items.at(2).text;
  if (kind == 'U') {
    std::string text;
    for (size_t i = 0; i < bytes.size(); i += 4) {
      append_utf8(text, std::min(read_little_endian<uint32_t>(bytes, i), 0x10ffffU));
    }
    return text;
  }
  if ((kind != 'i' && kind != 'u') || bytes.empty()) return std::nullopt;
  const bool negative = kind == 'i' && static_cast<int8_t>(bytes.back()) < 0;
  bytes.resize(sizeof(int64_t), negative ? '\xff' : '\0');
  return negative ? std::to_string(read_little_endian<int64_t>(bytes, 0))
                  : std::to_string(read_little_endian<uint64_t>(bytes, 0));
}

}  // namespace headrace
