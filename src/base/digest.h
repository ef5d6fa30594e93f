#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/bytes.h"

struct evp_md_ctx_st;

namespace headrace {

/// Lower-case hexadecimal.
std::string to_hex(Bytes bytes);
std::string sha256_hex(Bytes bytes);

/// For bytes that come in pieces.
class Sha256 {
 public:
  Sha256();

  void update(Bytes bytes);
  /// Ends the hash.
  std::string hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace headrace
