#include "store/s3/multipart.h"

#include "base/digest.h"
#include "base/text.h"
#include "store/remote/checksum_text.h"
#include "store/s3/xml.h"

namespace headrace::s3 {
namespace {

/// A store may stay silent for minutes while it joins the parts.
constexpr double kCompletionPatience = 10;
/// MinIO holds a whole chunk in memory.
constexpr uint64_t kAwsChunkBytes = kMiB;

/// https://docs.aws.amazon.com/AmazonS3/latest/userguide/checking-object-integrity-upload.html
void add_checksum_trailer(http::Request& request, remote::PartBody& body) {
  const std::string name = remote::amz_checksum_header(remote::kUploadCrc);
  request.headers.insert(request.headers.end(),
                         {{"content-encoding", "aws-chunked"},
                          {"x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"},
                          {"x-amz-decoded-content-length", std::to_string(body.content_size())},
                          {"x-amz-trailer", name}});
  body.set_framing({kAwsChunkBytes,
                    [](uint64_t offset, uint64_t size) {
                      return fmt::format("{}{:x}\r\n", offset == 0 ? "" : "\r\n", size);
                    },
                    [name](const Checksum& checksum) {
                      return fmt::format("\r\n0\r\n{}:{}\r\n\r\n", name,
                                         remote::to_base64(checksum));
                    }});
}

}  // namespace

// If the reply is lost, an upload without parts stays behind. Nothing tells it from one that
// another writer has just begun, so it is left alone.
bool MultipartUpload::begin(const std::vector<int>& unsupported, const IoContext& io) {
  sends_checksums_ = target_.options.verify && target_.dialect.checksums;
  http::Headers offer;
  if (sends_checksums_ && !target_.on_gcs) {
    offer = {{"x-amz-checksum-algorithm", std::string(name_of(remote::kUploadCrc))},
             {"x-amz-checksum-type", "FULL_OBJECT"}};
  }
  remote::Exchange request = target_.exchange("POST", {{"uploads", ""}});
  request.expected = unsupported;
  request.parse = [this](const http::Reply& reply) {
    id_ = parse_field(reply.body, "InitiateMultipartUploadResult", "UploadId");
    etags_repeat_ = !reply.header("x-amz-server-side-encryption").starts_with("aws:kms") &&
                    reply.header("x-goog-encryption-kms-key-name").empty();
    checks_parts_ =
        sends_checksums_ && reply.header("x-amz-checksum-algorithm") == name_of(remote::kUploadCrc);
    checks_whole_ = checks_parts_ && reply.header("x-amz-checksum-type") == "FULL_OBJECT";
  };
  while (true) {
    http::Headers& headers = request.request.headers = target_.creation_headers;
    headers.insert(headers.end(), offer.begin(), offer.end());
    try {
      perform(target_.store, request, io);
      return !id_.empty();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUsage || offer.empty()) throw;
    }
    offer.pop_back();
    sends_checksums_ = !offer.empty();
  }
}

// A store that does not know trailers would take their framing for content, so only one that has
// confirmed the checksum gets them. Any other may still state a checksum in its reply.
void MultipartUpload::add_checksum(http::Request& request, remote::PartBody& body) const {
  const std::optional<Checksum>& checksum = body.checksum();
  if (!checksum) {
    if (checks_parts_) add_checksum_trailer(request, body);
  } else if (target_.on_gcs) {
    request.headers.emplace_back("x-goog-hash", "crc32c=" + remote::to_base64(*checksum));
  } else {
    request.headers.emplace_back(remote::amz_checksum_header(checksum->kind),
                                 remote::to_base64(*checksum));
  }
}

// The MD5 is computed as the part leaves, too late for a header, but the ETag repeats it. Some
// stores have other ETags, so the second attempt states the MD5 and lets the store decide.
void MultipartUpload::check_by_md5(remote::Exchange& request,
                                   const std::shared_ptr<remote::PartBody>& body) {
  body->keep_md5();
  const auto has_differed = std::make_shared<bool>();
  request.amend = [body, has_differed](http::Request& attempt) {
    if (!*has_differed) return;
    attempt.headers.emplace_back("content-md5", remote::to_base64(bytes_of(body->md5())));
  };
  request.parse = [this, body, has_differed,
                   parse = std::move(request.parse)](const http::Reply& reply) {
    parse(reply);
    const std::string etag = lowercase(remote::bare_etag(reply.header("etag")));
    const std::string md5 = to_hex(bytes_of(body->md5()));
    if (etag == md5) {
      has_md5_etags_ = true;
    } else if (etag.size() == md5.size() &&
               (!std::exchange(*has_differed, true) || has_md5_etags_)) {
      remote::PartBody::fail_damaged();
    } else {
      target_.dialect.md5_etags = false;
    }
  };
}

remote::Exchange MultipartUpload::part(int number, const std::shared_ptr<remote::PartBody>& body) {
  remote::Exchange request =
      target_.exchange("PUT", {{"partNumber", std::to_string(number)}, {"uploadId", id_}});
  if (sends_checksums_) add_checksum(request.request, *body);
  checks_replies_only_ |= target_.options.verify && !checks_parts_ && !body->checksum();
  request.expected = {404};
  request.parse = [&store = target_.store, body](const http::Reply& reply) {
    if (reply.header("etag").empty()) fail(ErrorKind::kInvalidData, "a part was given no ETag");
    body->check_against(store.stated_checksum(reply));
  };
  if (target_.options.verify && !target_.on_gcs && !checks_parts_ && target_.dialect.md5_etags) {
    check_by_md5(request, body);
  }
  // The slower copy may replace the part later, which matters only if that changes its ETag.
  request.hedge = etags_repeat_ && target_.dialect.part_hedges;
  return request;
}

bool MultipartUpload::learn_from(const Error& failure) {
  if (failure.kind() != ErrorKind::kUsage || !sends_checksums_) return false;
  target_.dialect.checksums = false;
  return true;
}

remote::Published MultipartUpload::complete(std::vector<remote::SentPart> parts,
                                            const std::optional<Checksum>& checksum,
                                            const IoContext& io) {
  std::vector<http::Headers> whole;
  if (checksum && checks_whole_) {
    whole.push_back({{remote::amz_checksum_header(checksum->kind), remote::to_base64(*checksum)},
                     {"x-amz-checksum-type", "FULL_OBJECT"}});
  }
  remote::Published published = target_.publish(
      whole, [&](const http::Headers& headers) { return join_current(parts, headers, io); }, io);
  if (published.version) id_.clear();
  return published;
}

remote::Published MultipartUpload::join_current(std::vector<remote::SentPart>& parts,
                                                const http::Headers& headers,
                                                const IoContext& io) const {
  remote::Published published;
  const http::Reply reply = join(parts, headers, /*may_object=*/true, published, io);
  const ErrorDocument error = parse_error(reply.body);
  // After these only a new upload can succeed.
  if (error.code == "ConditionalRequestConflict" || error.is_checksum_mismatch()) return published;
  if (reply.status == 409) {
    fail(ErrorKind::kUnavailable, "{}: the store cannot complete the upload ({})",
         target_.store.url(target_.key), printable(error.summary().substr(0, 400)));
  }
  // A part that was sent twice has the ETag of the copy that landed last, which on some stores
  // differs from the one whose reply was heard. That copy will do if the store has checked it.
  const bool stale = error.code == "InvalidPart";
  if (stale && (checks_replies_only_ || has_md5_etags_ || !refresh(parts, io))) {
    target_.dialect.part_hedges = false;
  } else if (stale || reply.status == 400) {
    join(parts, headers, /*may_object=*/false, published, io);
  }
  return published;
}

http::Reply MultipartUpload::join(const std::vector<remote::SentPart>& parts,
                                  const http::Headers& headers, bool may_object,
                                  remote::Published& published, const IoContext& io) const {
  std::vector<ListedPart> listed;
  listed.reserve(parts.size());
  for (const remote::SentPart& part : parts) {
    listed.push_back(
        {part.etag, checks_parts_ && part.checksum ? remote::to_base64(*part.checksum) : ""});
  }
  const std::string document = completion_document(listed);
  remote::Exchange request = target_.exchange("POST", {{"uploadId", id_}});
  request.request.headers = headers;
  request.request.headers.emplace_back("content-type", "application/xml");
  request.request.body = {bytes_of(document)};
  request.expected = {404, 412};
  if (may_object) request.expected.insert(request.expected.end(), {400, 409});
  request.timeout_seconds = target_.store.settings().timeout_seconds * kCompletionPatience;
  request.parse = [&](const http::Reply& reply) {
    const ErrorDocument error = parse_error(reply.body);
    if (error.code == "PreconditionFailed" || error.code == "NoSuchUpload") return;
    if (may_object && (error.code == "InvalidPart" || error.code == "ConditionalRequestConflict" ||
                       error.is_checksum_mismatch())) {
      return;
    }
    http::Reply result = reply;
    result.headers.emplace_back("etag",
                                parse_field(reply.body, "CompleteMultipartUploadResult", "ETag"));
    published.version = target_.store.version_of(result);
    if (checks_whole_ || target_.on_gcs) published.checksum = target_.store.stated_checksum(result);
  };
  remote::Outcome outcome = perform(target_.store, std::move(request), io);
  published.repeated |= outcome.repeated;
  published.exists =
      outcome.reply.status == 412 || parse_error(outcome.reply.body).code == "PreconditionFailed";
  return std::move(outcome.reply);
}

bool MultipartUpload::refresh(std::vector<remote::SentPart>& parts, const IoContext& io) const {
  for (size_t known = 0; known < parts.size();) {
    PartPage page;
    remote::Exchange request =
        target_.exchange("GET", {{"part-number-marker", std::to_string(known)}, {"uploadId", id_}});
    request.expected = {404};
    request.parse = [&](const http::Reply& reply) { page = parse_parts(reply.body); };
    perform(target_.store, std::move(request), io);
    if (!page.etags.contains(known + 1)) return false;
    for (; known < parts.size() && page.etags.contains(known + 1); ++known) {
      parts[known].etag = page.etags.at(known + 1);
    }
  }
  return true;
}

void MultipartUpload::clean_up(const IoContext& io) {
  if (id_.empty()) return;
  remote::Exchange request = target_.exchange("DELETE", {{"uploadId", id_}});
  request.expected = {404};
  request.hedge = true;
  perform(target_.store, std::move(request), io);
}

}  // namespace headrace::s3
