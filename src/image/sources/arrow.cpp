#include "image/sources/arrow.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "image/sources/cells.h"

namespace headrace::image {
namespace {

/// Moves one of Arrow's structs, as its interface allows.
template <typename T>
std::shared_ptr<T> adopt(T& source) {
  std::shared_ptr<T> owned(new T(source), [](T* value) {
    value->release(value);
    delete value;
  });
  source.release = nullptr;
  return owned;
}

std::string_view name_of(const ArrowSchema& schema) {
  return schema.name != nullptr ? schema.name : "";
}

bool is_struct(const ArrowSchema& schema) { return std::string_view(schema.format) == "+s"; }

// Below, `at` counts from the start of an array's buffers, so it includes the array's offset.

template <typename T>
T element(const ArrowArray& array, int64_t at) {
  return static_cast<const T*>(array.buffers[1])[at];
}

bool is_null(const ArrowArray& array, int64_t at) {
  if (array.null_count == 0) return false;
  if (array.n_buffers == 0) return true;
  const auto* validity = static_cast<const uint8_t*>(array.buffers[0]);
  return validity != nullptr && (validity[at / 8] >> (at % 8) & 1) == 0;
}

std::optional<int64_t> integer_at(std::string_view format, const ArrowArray& array, int64_t at) {
  if (format == "c") return element<int8_t>(array, at);
  if (format == "C") return element<uint8_t>(array, at);
  if (format == "s") return element<int16_t>(array, at);
  if (format == "S") return element<uint16_t>(array, at);
  if (format == "i") return element<int32_t>(array, at);
  if (format == "I") return element<uint32_t>(array, at);
  if (format == "l" || format == "L") return element<int64_t>(array, at);
  if (format == "b") return element<uint8_t>(array, at / 8) >> (at % 8) & 1;
  return std::nullopt;
}

template <typename Offset>
std::string_view between_offsets(const ArrowArray& array, int64_t at) {
  const auto* data = static_cast<const char*>(array.buffers[2]);
  return {data + element<Offset>(array, at), data + element<Offset>(array, at + 1)};
}

std::optional<std::string_view> bytes_at(std::string_view format, const ArrowArray& array,
                                         int64_t at) {
  if (format == "u" || format == "z") return between_offsets<int32_t>(array, at);
  if (format == "U" || format == "Z") return between_offsets<int64_t>(array, at);
  if (format != "vu" && format != "vz") return std::nullopt;
  // A view is a length and then either the bytes, or a prefix, a buffer and an offset.
  constexpr int32_t kMaxInline = 12;
  const int32_t* view = static_cast<const int32_t*>(array.buffers[1]) + 4 * at;
  const char* data = view[0] <= kMaxInline
                         ? reinterpret_cast<const char*>(view + 1)
                         : static_cast<const char*>(array.buffers[2 + view[2]]) + view[3];
  return std::string_view(data, view[0]);
}

double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double value = std::ldexp(exponent == 0 ? fraction : fraction + 1024, std::max(exponent, 1) - 25);
  if (exponent == 31) value = fraction == 0 ? HUGE_VAL : std::nan("");
  return bits >> 15 != 0 ? -value : value;
}

/// `format` is "d:PRECISION,SCALE", with ",BITS" unless they are 128.
Cell decimal_at(std::string_view format, const ArrowArray& array, int64_t at) {
  const std::vector<std::string> parts = split(format, ',');
  const int scale = std::stoi(parts.at(1));
  const size_t size = parts.size() > 2 ? std::stoul(parts[2]) / 8 : 16;
  const uint8_t* bytes = static_cast<const uint8_t*>(array.buffers[1]) + at * size;
  // 64 bits of mantissa hold every int64, and more digits than a double.
  long double digits = bytes[size - 1] < 128 ? 0 : -1;
  for (size_t i = size; i-- > 0;) digits = digits * 256 + bytes[i];
  if (scale != 0) return static_cast<double>(digits / std::pow(10.0L, scale));
  if (std::abs(digits) < 0x1p63L) return static_cast<int64_t>(digits);
  return Json{fmt::format("{:.0f}", digits)};
}

/// The rows of its child that make up a list, if it is one.
std::optional<std::pair<int64_t, int64_t>> list_at(std::string_view format, const ArrowArray& array,
                                                   int64_t at) {
  if (format == "+l" || format == "+m") {
    return {{element<int32_t>(array, at), element<int32_t>(array, at + 1)}};
  }
  if (format == "+L") return {{element<int64_t>(array, at), element<int64_t>(array, at + 1)}};
  if (!format.starts_with("+w:")) return std::nullopt;
  const int64_t length = std::stoll(std::string(format.substr(3)));
  return {{at * length, (at + 1) * length}};
}

Cell cell_at(const ArrowSchema& schema, const ArrowArray& array, int64_t row);

Cell struct_at(const ArrowSchema& schema, const ArrowArray& array, int64_t at) {
  const auto child = [&](int64_t i) {
    return cell_at(*schema.children[i], *array.children[i], at);
  };
  for (int64_t i = 0; schema.n_children == 2 && i < 2; ++i) {
    if (name_of(*schema.children[i]) == "bytes" && name_of(*schema.children[1 - i]) == "path") {
      Cell bytes = child(i);
      return is_missing(bytes) ? child(1 - i) : std::move(bytes);
    }
  }
  std::vector<std::string> items;
  items.reserve(schema.n_children);
  for (int64_t i = 0; i < schema.n_children; ++i) {
    items.push_back(to_json(std::string(name_of(*schema.children[i]))) + ":" + to_json(child(i)));
  }
  return Json{"{" + join(items, ",") + "}"};
}

Cell cell_at(const ArrowSchema& schema, const ArrowArray& array, int64_t row) {
  const std::string_view format = schema.format;
  const int64_t at = array.offset + row;
  if (format == "n" || (format != "+r" && is_null(array, at))) return {};
  if (const auto integer = integer_at(format, array, at)) {
    if (schema.dictionary != nullptr) {
      return cell_at(*schema.dictionary, *array.dictionary, *integer);
    }
    if (format == "b") return *integer != 0;
    if (format == "L" && *integer < 0) return Json{std::to_string(element<uint64_t>(array, at))};
    return *integer;
  }
  if (const auto bytes = bytes_at(format, array, at)) {
    if (format.ends_with('u') || format == "U") return std::string(*bytes);
    return Blob{std::string(*bytes)};
  }
  if (format == "g") return element<double>(array, at);
  if (format == "f") return static_cast<double>(element<float>(array, at));
  if (format == "e") return from_half(element<uint16_t>(array, at));
  if (format.starts_with("d:")) return decimal_at(format, array, at);
  if (is_struct(schema)) return struct_at(schema, array, at);
  if (const auto range = list_at(format, array, at)) {
    std::vector<std::string> items;
    for (int64_t i = range->first; i < range->second; ++i) {
      items.push_back(to_json(cell_at(*schema.children[0], *array.children[0], i)));
    }
    return Json{"[" + join(items, ",") + "]"};
  }
  fail(ErrorKind::kInvalidData,
       "the column '{}' has the Arrow type '{}'; cast it to a string, a number or a list",
       printable(name_of(schema)), printable(format));
}

std::string_view image_at(const ArrowSchema& schema, const ArrowArray& array, int64_t row) {
  const int64_t at = array.offset + row;
  if (is_null(array, at)) return {};
  for (int64_t i = 0; is_struct(schema) && i < schema.n_children; ++i) {
    if (schema.n_children == 1 || name_of(*schema.children[i]) == "bytes") {
      return image_at(*schema.children[i], *array.children[i], at);
    }
  }
  if (const auto bytes = bytes_at(schema.format, array, at)) return *bytes;
  fail(
      ErrorKind::kInvalidData,
      "images must be a binary column, or a struct with the field 'bytes', not the Arrow type '{}'",
      printable(schema.format));
}

}  // namespace

ArrowData::ArrowData(ArrowArrayStream& stream) {
  const auto check = [&](int status) {
    if (status == 0) return;
    const char* cause = stream.get_last_error(&stream);
    fail(ErrorKind::kInvalidData, "cannot read the Arrow stream: {}",
         cause != nullptr ? cause : std::strerror(status));
  };
  ArrowSchema schema{};
  check(stream.get_schema(&stream, &schema));
  schema_ = adopt(schema);
  while (true) {
    ArrowArray chunk{};
    check(stream.get_next(&stream, &chunk));
    if (chunk.release == nullptr) return;
    ends_.push_back(rows() + chunk.length);
    chunks_.push_back(adopt(chunk));
  }
}

ArrowData::ArrowData(ArrowSchema& schema, ArrowArray& array)
    : schema_(adopt(schema)), chunks_{adopt(array)}, ends_(1, chunks_[0]->length) {}

std::vector<std::string> ArrowData::column_names() const {
  std::vector<std::string> names;
  for (int64_t i = 0; is_struct(*schema_) && i < schema_->n_children; ++i) {
    names.emplace_back(name_of(*schema_->children[i]));
  }
  return names;
}

std::pair<const ArrowArray*, int64_t> ArrowData::locate(size_t column, uint64_t row) const {
  const size_t number = std::ranges::upper_bound(ends_, row) - ends_.begin();
  const ArrowArray& chunk = *chunks_.at(number);
  return {chunk.children[column],
          chunk.offset + chunk.length - static_cast<int64_t>(ends_[number] - row)};
}

Cell ArrowData::cell(size_t column, uint64_t row) const {
  const auto [array, place] = locate(column, row);
  return cell_at(*schema_->children[column], *array, place);
}

std::string_view ArrowData::image(size_t column, uint64_t row) const {
  const auto [array, place] = locate(column, row);
  return image_at(*schema_->children[column], *array, place);
}

std::vector<std::string_view> ArrowData::images() const {
  std::vector<std::string_view> images;
  for (const auto& chunk : chunks_) {
    for (int64_t row = 0; row < chunk->length; ++row) {
      images.push_back(image_at(*schema_, *chunk, row));
    }
  }
  return images;
}

}  // namespace headrace::image
