#include "store/remote/service.h"

#include <algorithm>

#include "base/text.h"

namespace headrace::remote {

Failure failure_from_status(const http::Request& request, const http::Reply& reply,
                            std::string_view detail) {
  constexpr size_t kMaxDetail = 400;
  Failure failure;
  failure.message =
      fmt::format("{} answered {}", http::split_url(request.url).origin(), reply.status);
  if (!detail.empty()) {
    failure.message += fmt::format(" ({})", printable(trim(detail).substr(0, kMaxDetail)));
  }
  const auto explain = [&](ErrorKind kind, std::string_view cause) {
    failure.kind = kind;
    failure.message = fmt::format("{}: {}", cause, failure.message);
  };
  const int status = reply.status;
  if (status == 401 || status == 403 || status == 407 || status == 451) {
    explain(ErrorKind::kPermissionDenied,
            status == 407 ? "the proxy wants a user and password" : "access denied");
  } else if (status == 404 || status == 410) {
    explain(ErrorKind::kNotFound, "not found");
  } else if (status == 412) {
    explain(ErrorKind::kChanged,
            request.is_read() ? "changed while it was being read" : "already exists");
  } else if (status == 429 || status == 503) {
    failure.next = Failure::Next::kSlowDown;
    failure.min_wait_seconds = http::parse_unsigned(reply.header("retry-after")).value_or(0);
    // MinIO asks for a minute, however briefly it is busy.
    if (status == 503) failure.min_wait_seconds = std::min(failure.min_wait_seconds, 1.0);
  } else if (status == 408 || (status >= 500 && status != 501 && status != 507)) {
    failure.next = Failure::Next::kRetry;
  } else if (request.is_read() && status / 100 == 4 && status != 409 && status != 416) {
    explain(ErrorKind::kUsage, "refused as a bad request");
  }
  return failure;
}

std::string Service::request_id(const http::Reply& reply) const {
  constexpr size_t kMaxLength = 128;
  for (const char* name : {"x-amz-request-id", "x-guploader-uploadid", "x-request-id"}) {
    const std::string_view id = reply.header(name);
    if (!id.empty()) return printable(id.substr(0, kMaxLength));
  }
  return {};
}

std::string bare_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.size() >= 2 && etag.front() == '"' && etag.back() == '"') {
    etag = etag.substr(1, etag.size() - 2);
  }
  return std::string(etag);
}

}  // namespace headrace::remote
