#pragma once

#include <bit>
#include <cstring>
#include <string>
#include <string_view>

#include "base/error.h"

namespace headrace {

static_assert(std::endian::native == std::endian::little, "tensors are loaded without swapping");

/// The `length` bytes at `offset`. Throws kInvalidData if they are not all there.
inline std::string_view checked_slice(std::string_view bytes, uint64_t offset, uint64_t length) {
  if (offset > bytes.size() || length > bytes.size() - offset) {
    fail(ErrorKind::kInvalidData, "a record ends early; is the file cut off or damaged?");
  }
  return bytes.substr(offset, length);
}

template <typename T>
T read_little_endian(std::string_view bytes, uint64_t offset) {
  T value;
  const std::string_view field = checked_slice(bytes, offset, sizeof value);
  std::memcpy(&value, field.data(), field.size());
  return value;
}

template <typename T>
void append_little_endian(std::string& bytes, std::type_identity_t<T> value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace headrace
