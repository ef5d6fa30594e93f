#include "store/remote/checksum_text.h"

#include <endian.h>
#include <openssl/evp.h>

#include "base/text.h"

namespace headrace::remote {
namespace {

size_t width_of(CrcKind kind) { return kind == CrcKind::kCrc64Nvme ? 8 : 4; }

}  // namespace

std::string to_base64(Bytes bytes) {
  std::string text(4 * ceil_div<size_t>(bytes.size(), 3), '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string to_base64(const Checksum& checksum) {
  const uint64_t value = htobe64(checksum.value);
  return to_base64(std::as_bytes(std::span(&value, 1)).last(width_of(checksum.kind)));
}

std::optional<Checksum> parse_checksum(CrcKind kind, std::string_view text) {
  std::array<unsigned char, 9> bytes{};
  if (text.empty() || text.size() > 12) return std::nullopt;
  EVP_DecodeBlock(bytes.data(), reinterpret_cast<const unsigned char*>(text.data()),
                  static_cast<int>(text.size()));
  Checksum checksum{kind};
  for (size_t i = 0; i < width_of(kind); ++i) checksum.value = checksum.value << 8 | bytes[i];
  return to_base64(checksum) == text ? std::optional(checksum) : std::nullopt;
}

std::string amz_checksum_header(CrcKind kind) {
  return "x-amz-checksum-" + lowercase(name_of(kind));
}

std::string goog_hash(const http::Headers& headers, std::string_view name) {
  for (const auto& [header, value] : headers) {
    if (header != "x-goog-hash") continue;
    for (const std::string& item : split(value, ',')) {
      const size_t equals = item.find('=');
      if (equals != std::string::npos && trim(std::string_view(item).substr(0, equals)) == name) {
        return std::string(trim(std::string_view(item).substr(equals + 1)));
      }
    }
  }
  return "";
}

}  // namespace headrace::remote
