#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "serve/message.h"
#include "serve/storage/attributes.h"

struct evp_md_ctx_st;

// Checksums and metadata, as requests give them and replies state them.
namespace headrace::serve {

/// Sums a request's body as it arrives.
class BodyCheck {
 public:
  /// `request` must outlive this. Its trailers count among its headers once the body has ended.
  explicit BodyCheck(const Request& request);

  void add(std::string_view bytes);
  /// Refuses a body that is not what the request says.
  const Checksums& finish();

 private:
  const Request& request_;
  Checksums checksums_;
  std::string digest_header_;  ///< The one that gives an MD5 or a SHA, if any does.
  std::shared_ptr<evp_md_ctx_st> digest_;
};

/// Refuses `actual` unless it is what the client has `claimed` in base64, or that is empty.
void check_claim(const Checksum& actual, std::string_view claimed);
/// The same for each CRC in the request's headers.
void check_claims(const Checksums& actual, const Request& request);

/// From the x-amz-meta- and x-goog-meta- headers.
Metadata metadata_of(const Request& request);

/// The headers of both clouds.
void state_checksums(const Checksums& checksums, http::Headers& headers);

}  // namespace headrace::serve
