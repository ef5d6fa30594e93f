#include "image/sources/arrow.h"

#include <cstring>

#include "base/error.h"
#include "base/text.h"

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

void visit_text(const ArrowSchema& schema, const ArrowArray& array, int64_t row,
                const ArrowData::Visitor& visit) {
  const int64_t at = array.offset + row;
  if (is_null(array, at)) return visit(std::nullopt);
  if (const auto integer = integer_at(schema.format, array, at)) {
    if (schema.dictionary == nullptr) return visit(std::to_string(*integer));
    return visit_text(*schema.dictionary, *array.dictionary, *integer, visit);
  }
  if (const auto text = bytes_at(schema.format, array, at)) return visit(text);
  fail(ErrorKind::kInvalidData,
       "the column '{}' has the Arrow type '{}'; cast it to string or int64",
       printable(name_of(schema)), printable(schema.format));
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
    chunks_.push_back(adopt(chunk));
  }
}

ArrowData::ArrowData(ArrowSchema& schema, ArrowArray& array)
    : schema_(adopt(schema)), chunks_{adopt(array)} {}

std::vector<std::string> ArrowData::column_names() const {
  std::vector<std::string> names;
  for (int64_t i = 0; is_struct(*schema_) && i < schema_->n_children; ++i) {
    names.emplace_back(name_of(*schema_->children[i]));
  }
  return names;
}

void ArrowData::for_each_text(size_t column, const Visitor& visit) const {
  for (const auto& chunk : chunks_) {
    for (int64_t row = 0; row < chunk->length; ++row) {
      visit_text(*schema_->children[column], *chunk->children[column], chunk->offset + row, visit);
    }
  }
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
