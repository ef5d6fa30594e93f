#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace headrace {

/// The CRCs that stores and zip files use.
enum class CrcKind : uint8_t { kCrc32, kCrc32c, kCrc64Nvme };

/// "CRC32", "CRC32C" or "CRC64NVME", as S3 spells them.
std::string_view name_of(CrcKind kind);

/// The CRC of the bytes added so far.
struct Checksum {
  CrcKind kind = CrcKind::kCrc32;
  uint64_t value = 0;

  void add(Bytes bytes);
  /// As `add` for `size` bytes whose own CRC is `next`, so that parts can arrive in any order.
  void append(uint64_t next, uint64_t size);

  bool operator==(const Checksum&) const = default;
};

inline Checksum checksum_of(CrcKind kind, Bytes bytes) {
  Checksum checksum{kind};
  checksum.add(bytes);
  return checksum;
}

}  // namespace headrace
