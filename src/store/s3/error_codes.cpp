#include "store/s3/error_codes.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace headrace::s3 {
namespace {

bool is_one_of(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

bool is_throttling(std::string_view code) {
  // As in "ThrottlingException", "RequestThrottled" and "KMS.ThrottlingException".
  return code.find("Throttl") != std::string_view::npos || code.starts_with("SlowDown") ||
         code.starts_with("TooManyRequests") ||
         is_one_of(code,
                   {"RequestLimitExceeded", "BandwidthLimitExceeded", "LimitExceededException",
                    "ProvisionedThroughputExceededException", "TransactionInProgressException"});
}

}  // namespace

std::optional<remote::Failure> passing_failure_in(const http::Request& request,
                                                  const http::Reply& reply) {
  using Next = remote::Failure::Next;
  // Spares parsing every listing twice.
  if (trim(reply.body).substr(0, 256).find("<Error") == std::string_view::npos) return std::nullopt;
  const ErrorDocument error = parse_error(reply.body);
  remote::Failure failure = remote::failure_from_status(request, reply, error.summary());
  failure.kind = ErrorKind::kUnavailable;
  if (is_throttling(error.code)) {
    failure.next = Next::kSlowDown;
  } else if (is_one_of(error.code, {"RequestTimeout", "RequestTimeoutException", "IncompleteBody",
                                    "PriorRequestNotComplete", "OperationAborted"}) ||
             (reply.status < 500 &&
              is_one_of(error.code, {"InternalError", "ServiceUnavailable"})) ||
             (request.method != "POST" && error.code == "ConditionalRequestConflict")) {
    failure.next = Next::kRetry;
  } else if (request.method == "PUT" && error.is_checksum_mismatch()) {
    failure.next = Next::kRetryBriefly;
    failure.message += "; the bytes were damaged on their way, so check the network and any proxy";
  } else {
    return std::nullopt;
  }
  return failure;
}

bool is_unimplemented(const http::Request& request, const http::Reply& reply,
                      const ErrorDocument& error) {
  if (request.method != "PUT" && request.method != "POST") return false;
  if (reply.status == 501) return true;
  if (reply.status != 400 || error.is_checksum_mismatch()) return false;
  const std::string text = lowercase(error.summary());
  return std::ranges::any_of(
      std::array{"implemented", "unsupported", "notsupported", "not supported", "checksum",
                 "if-none-match"},
      [&](const char* word) { return text.find(word) != std::string::npos; });
}

}  // namespace headrace::s3
