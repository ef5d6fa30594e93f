#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

// The zip format (PKWARE's APPNOTE.TXT), and how torch.save lays a record out in it.
namespace headrace::zip {

inline constexpr std::string_view kLocalSignature = "PK\x03\x04";
inline constexpr std::string_view kDescriptorSignature = "PK\x07\x08";
inline constexpr std::string_view kCentralSignature = "PK\x01\x02";
inline constexpr std::string_view kEndSignature = "PK\x05\x06";
inline constexpr std::string_view kEnd64Signature = "PK\x06\x06";
inline constexpr std::string_view kLocatorSignature = "PK\x06\x07";

// The fixed parts of those structures.
inline constexpr uint64_t kLocalBytes = 30;
inline constexpr uint64_t kCentralBytes = 46;
inline constexpr uint64_t kEndBytes = 22;
inline constexpr uint64_t kEnd64Bytes = 56;
inline constexpr uint64_t kLocatorBytes = 20;
inline constexpr uint64_t kExtraHeaderBytes = 4;

/// A 32-bit field with this value stands for one in the zip64 extra field.
inline constexpr uint32_t kSee64 = UINT32_MAX;
inline constexpr uint16_t kZip64Extra = 1;
/// "FB": the extra field with which torch aligns data.
inline constexpr uint16_t kPaddingExtra = 0x4246;
inline constexpr uint64_t kAlignment = 64;

/// Where torch puts the parts of a record of `size` bytes whose header is at `header_offset`.
struct RecordLayout {
  uint64_t header_offset = 0;
  uint64_t name_length = 0;
  uint64_t size = 0;

  bool large() const { return size >= kSee64; }
  bool far() const { return header_offset >= kSee64; }
  uint64_t zip64_extra_bytes() const {
    return large() || far() ? kExtraHeaderBytes + (large() ? 16 : 0) + (far() ? 8 : 0) : 0;
  }
  uint64_t padding_offset() const {
    return header_offset + kLocalBytes + name_length + zip64_extra_bytes() + kExtraHeaderBytes;
  }
  uint64_t data_offset() const { return round_up(padding_offset(), kAlignment); }
  /// The descriptor follows the data, with its CRC and size.
  uint64_t descriptor_bytes() const {
    if (size == 0) return 0;
    return large() || far() ? 24 : 16;
  }
  uint64_t end() const { return data_offset() + size + descriptor_bytes(); }
};

}  // namespace headrace::zip
