#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace headrace::serve {

/// The checksum that Google's libraries demand in the reply to an upload.
class Crc32c {
 public:
  void add(std::string_view bytes);
  /// Of the big-endian value, as GCS writes it.
  std::string base64() const;

 private:
  uint32_t state_ = UINT32_MAX;
};

}  // namespace headrace::serve
