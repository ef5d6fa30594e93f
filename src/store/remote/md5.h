#pragma once

#include <memory>
#include <string>

#include "base/bytes.h"

struct evp_md_ctx_st;

namespace headrace::remote {

/// The one checksum that every S3 server knows. It costs some thirty times as much as a CRC, so it
/// is only for those that know no other.
class Md5 {
 public:
  Md5();

  void add(Bytes bytes);
  /// Ends the hash, and gives its 16 bytes. Empty where OpenSSL's policy forbids MD5.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace headrace::remote
