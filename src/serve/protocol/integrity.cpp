#include "serve/protocol/integrity.h"

#include <openssl/evp.h>

#include <array>

#include "base/text.h"
#include "serve/refusal.h"
#include "store/remote/checksum_text.h"

namespace headrace::serve {
namespace {

Refusal bad_digest(std::string_view name, std::string_view actual) {
  return {400, "BadDigest", "the {} that was given does not match the calculated one, {}", name,
          actual};
}

}  // namespace

BodyCheck::BodyCheck(const Request& request) : request_(request) {
  const auto announces = [&](const std::string& header) {
    return !request.header(header).empty() || lowercase(request.header("x-amz-trailer")) == header;
  };
  for (const CrcKind kind : {CrcKind::kCrc32, CrcKind::kCrc64Nvme}) {
    if (announces(remote::amz_checksum_header(kind))) checksums_.other = Checksum{kind};
  }
  for (const auto& [header, algorithm] :
       {std::pair("content-md5", &EVP_md5), std::pair("x-amz-checksum-sha1", &EVP_sha1),
        std::pair("x-amz-checksum-sha256", &EVP_sha256)}) {
    if (!announces(header)) continue;
    digest_header_ = header;
    digest_.reset(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    EVP_DigestInit(digest_.get(), algorithm());
  }
}

void BodyCheck::add(std::string_view bytes) {
  checksums_.add(bytes_of(bytes));
  if (digest_) EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size());
}

const Checksums& BodyCheck::finish() {
  const std::string trailer = lowercase(request_.header("x-amz-trailer"));
  if (!trailer.empty() && request_.header(trailer).empty()) {
    throw Refusal(400, "MalformedTrailerError", "the body lacks the trailer that was announced");
  }
  check_claims(checksums_, request_);
  if (digest_) {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    EVP_DigestFinal(digest_.get(), digest.data(), &size);
    const std::string actual = remote::to_base64(std::as_bytes(std::span(digest).first(size)));
    if (actual != request_.header(digest_header_)) throw bad_digest(digest_header_, actual);
  }
  return checksums_;
}

void check_claim(const Checksum& actual, std::string_view claimed) {
  if (!claimed.empty() && remote::parse_checksum(actual.kind, claimed) != actual) {
    throw bad_digest(name_of(actual.kind), remote::to_base64(actual));
  }
}

void check_claims(const Checksums& actual, const Request& request) {
  check_claim(actual.crc32c, remote::goog_hash(request.headers, "crc32c"));
  check_claim(actual.crc32c, request.header(remote::amz_checksum_header(CrcKind::kCrc32c)));
  if (actual.other) {
    check_claim(*actual.other, request.header(remote::amz_checksum_header(actual.other->kind)));
  }
}

Metadata metadata_of(const Request& request) {
  Metadata metadata;
  for (const auto& [name, value] : request.headers) {
    for (const std::string_view prefix : {"x-amz-meta-", "x-goog-meta-"}) {
      if (name.starts_with(prefix)) metadata[name.substr(prefix.size())] = value;
    }
  }
  return metadata;
}

void state_checksums(const Checksums& checksums, http::Headers& headers) {
  const Checksum chosen = checksums.other.value_or(checksums.crc32c);
  headers.emplace_back(remote::amz_checksum_header(chosen.kind), remote::to_base64(chosen));
  headers.emplace_back("x-amz-checksum-type", "FULL_OBJECT");
  headers.emplace_back("x-goog-hash", "crc32c=" + remote::to_base64(checksums.crc32c));
}

}  // namespace headrace::serve
