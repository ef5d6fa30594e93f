#include "store/s3/multipart.h"

#include "store/s3/xml.h"

namespace headrace::s3 {
namespace {

/// A store may stay silent for minutes while it joins the parts.
constexpr double kCompletionPatience = 10;

}  // namespace

MultipartUpload::MultipartUpload(remote::RemoteStore& store, std::string bucket_url,
                                 std::string key, bool overwrite)
    : store_(store),
      bucket_url_(std::move(bucket_url)),
      key_(std::move(key)),
      overwrite_(overwrite) {}

remote::Exchange MultipartUpload::exchange(const char* method, http::Query query) const {
  return {key_,
          {method, fmt::format("{}/{}{}", bucket_url_, http::percent_encode(key_, "/"),
                               http::query_string(std::move(query)))}};
}

bool MultipartUpload::begin(const std::vector<int>& unsupported, const IoContext& io) {
  remote::Exchange request = exchange("POST", {{"uploads", ""}});
  request.expected = unsupported;
  request.parse = [this](const http::Reply& reply) {
    id_ = parse_field(reply.body, "InitiateMultipartUploadResult", "UploadId");
  };
  may_have_orphans_ = true;
  const remote::Outcome outcome = perform(store_, std::move(request), io);
  may_have_orphans_ = outcome.repeated;
  etags_repeat_ = !outcome.reply.header("x-amz-server-side-encryption").starts_with("aws:kms");
  return !id_.empty();
}

remote::Exchange MultipartUpload::part(int number) {
  remote::Exchange request =
      exchange("PUT", {{"partNumber", std::to_string(number)}, {"uploadId", id_}});
  request.parse = [](const http::Reply& reply) {
    if (reply.header("etag").empty()) fail(ErrorKind::kInvalidData, "a part was given no ETag");
  };
  // The slower copy may replace the part later, which matters only if that changes its ETag.
  request.hedge = etags_repeat_;
  return request;
}

remote::Published MultipartUpload::complete(const std::vector<http::Reply>& replies,
                                            const IoContext& io) {
  std::vector<std::string> etags;
  etags.reserve(replies.size());
  for (const http::Reply& reply : replies) etags.emplace_back(reply.header("etag"));

  remote::Published published;
  const http::Reply reply = join(etags, /*last_try=*/false, published, io);
  // A part that was sent twice has the ETag of the copy that landed last, which on some stores
  // differs from the one whose reply was heard.
  const bool stale = parse_error(reply.body).code == "InvalidPart";
  if (stale) refresh(etags, io);
  if (stale || reply.status == 400) join(etags, /*last_try=*/true, published, io);
  if (published.version) id_.clear();
  return published;
}

http::Reply MultipartUpload::join(const std::vector<std::string>& etags, bool last_try,
                                  remote::Published& published, const IoContext& io) const {
  const std::string document = completion_document(etags);
  remote::Exchange request = exchange("POST", {{"uploadId", id_}});
  request.request.headers.emplace_back("content-type", "application/xml");
  if (!overwrite_) request.request.headers.emplace_back("if-none-match", "*");
  request.request.body = {bytes_of(document)};
  request.expected = {404, 412};
  if (!last_try) request.expected.push_back(400);
  request.timeout_seconds = store_.settings().timeout_seconds * kCompletionPatience;
  request.parse = [&](const http::Reply& reply) {
    const std::string code = parse_error(reply.body).code;
    if (code == "PreconditionFailed" || (code == "InvalidPart" && !last_try)) return;
    http::Reply result = reply;
    result.headers.emplace_back("etag",
                                parse_field(reply.body, "CompleteMultipartUploadResult", "ETag"));
    published.version = store_.version_of(result);
  };
  remote::Outcome outcome = perform(store_, std::move(request), io);
  published.repeated |= outcome.repeated;
  return std::move(outcome.reply);
}

void MultipartUpload::refresh(std::vector<std::string>& etags, const IoContext& io) const {
  PartPage page{.truncated = true};
  for (size_t known = 0; page.truncated && known < etags.size();) {
    remote::Exchange request =
        exchange("GET", {{"part-number-marker", std::to_string(known)}, {"uploadId", id_}});
    request.parse = [&](const http::Reply& reply) { page = parse_parts(reply.body); };
    perform(store_, std::move(request), io);
    if (!page.etags.contains(known + 1)) return;
    for (; known < etags.size() && page.etags.contains(known + 1); ++known) {
      etags[known] = page.etags.at(known + 1);
    }
  }
}

void MultipartUpload::clean_up(const IoContext& io) {
  if (!id_.empty()) abort(id_, io);
  if (may_have_orphans_) abort_orphans(io);
}

void MultipartUpload::abort(const std::string& id, const IoContext& io) const {
  remote::Exchange request = exchange("DELETE", {{"uploadId", id}});
  request.expected = {404};
  request.hedge = true;
  perform(store_, std::move(request), io);
}

// An upload whose start was answered on a broken connection has an id that nobody knows. Having no
// parts tells it from another writer's.
void MultipartUpload::abort_orphans(const IoContext& io) const {
  std::vector<std::string> ids;
  perform(
      store_,
      {.key = key_,
       .request = {.url = bucket_url_ + http::query_string({{"prefix", key_}, {"uploads", ""}})},
       .parse = [&](const http::Reply& reply) { ids = parse_upload_ids(reply.body, key_); }},
      io);
  for (const std::string& id : ids) {
    bool in_use = true;
    remote::Exchange parts = exchange("GET", {{"max-parts", "1"}, {"uploadId", id}});
    parts.expected = {404};
    parts.parse = [&](const http::Reply& reply) {
      in_use = !parse_parts(reply.body).etags.empty();
    };
    perform(store_, std::move(parts), io);
    if (!in_use) abort(id, io);
  }
}

}  // namespace headrace::s3
