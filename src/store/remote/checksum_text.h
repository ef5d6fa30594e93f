#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "base/checksum.h"
#include "store/http/message.h"

// Checksums as S3 and GCS write them.
namespace headrace::remote {

inline constexpr std::array kCrcKinds{CrcKind::kCrc32c, CrcKind::kCrc32, CrcKind::kCrc64Nvme};

std::string to_base64(Bytes bytes);
/// Of the big-endian value.
std::string to_base64(const Checksum& checksum);
/// Unset for any text but one that `to_base64` gives, such as "AAAAAA==-2", a CRC of parts' CRCs.
std::optional<Checksum> parse_checksum(CrcKind kind, std::string_view text);

/// "x-amz-checksum-crc32c" and so on.
std::string amz_checksum_header(CrcKind kind);
/// The value after "NAME=" in any x-goog-hash header; empty if there is none.
std::string goog_hash(const http::Headers& headers, std::string_view name);

}  // namespace headrace::remote
