#include "store/s3/upload_target.h"

#include <algorithm>

#include "base/log.h"

namespace headrace::s3 {
namespace {

bool has_crc(const http::Headers& headers) {
  return std::ranges::any_of(
      headers, [](const auto& header) { return header.first.starts_with("x-amz-checksum-crc"); });
}

}  // namespace

remote::Exchange UploadTarget::exchange(const char* method, http::Query query) const {
  return {key,
          {method, fmt::format("{}/{}{}", bucket_url, http::percent_encode(key, "/"),
                               http::query_string(std::move(query)))}};
}

remote::Published UploadTarget::publish(
    std::vector<http::Headers> checksums,
    const std::function<remote::Published(const http::Headers&)>& send, const IoContext& io) const {
  if (!dialect.checksums) std::erase_if(checksums, has_crc);
  checksums.emplace_back();
  const bool may_condition = !options.overwrite && dialect.conditions;
  // A refusal need not say which header it is about.
  bool conditional = may_condition;
  for (auto checksum = checksums.begin();;) {
    if (!options.overwrite && !conditional) {
      // The nearest thing: only a writer that comes between the two requests goes unseen.
      if (store.stat(key, io)) return {.exists = true};
    }
    http::Headers headers = *checksum;
    if (conditional) headers.emplace_back("if-none-match", "*");
    try {
      remote::Published published = send(headers);
      if (has_crc(checksums.front()) && !has_crc(*checksum)) dialect.checksums = false;
      if (conditional != may_condition) dialect.conditions = false;
      return published;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUsage || headers.empty()) throw;
      log_at(LogLevel::kInfo, "trying with fewer headers after: {}", error.what());
    }
    if (!conditional) ++checksum;
    conditional = may_condition && !conditional;
  }
}

}  // namespace headrace::s3
