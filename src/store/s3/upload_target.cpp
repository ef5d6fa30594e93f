#include "store/s3/upload_target.h"

#include "base/log.h"

namespace headrace::s3 {

remote::Exchange UploadTarget::exchange(const char* method, http::Query query) const {
  return {key,
          {method, fmt::format("{}/{}{}", bucket_url, http::percent_encode(key, "/"),
                               http::query_string(std::move(query)))}};
}

remote::Published UploadTarget::publish(
    const http::Headers& checksum,
    const std::function<remote::Published(const http::Headers&)>& send, const IoContext& io) const {
  const bool may_sum = !checksum.empty() && dialect.checksums;
  const bool may_condition = !options.overwrite && dialect.conditions;
  // A refusal need not say which header it is about.
  for (bool sums = may_sum, conditional = may_condition;;) {
    if (!options.overwrite && !conditional) {
      // The nearest thing: only a writer that comes between the two requests goes unseen.
      if (store.stat(key, io)) return {.exists = true};
    }
    http::Headers headers = sums ? checksum : http::Headers();
    if (conditional) headers.emplace_back("if-none-match", "*");
    try {
      remote::Published published = send(headers);
      if (sums != may_sum) dialect.checksums = false;
      if (conditional != may_condition) dialect.conditions = false;
      return published;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUsage || (!sums && !conditional)) throw;
      log_at(LogLevel::kInfo, "trying with fewer headers after: {}", error.what());
    }
    if (!conditional) sums = false;
    conditional = may_condition && !conditional;
  }
}

}  // namespace headrace::s3
