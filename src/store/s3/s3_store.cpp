#include "store/s3/s3_store.h"

#include "base/text.h"
#include "store/remote/checksum_text.h"
#include "store/remote/known_checksums.h"
#include "store/remote/ranged_read.h"
#include "store/s3/abort_uploads.h"
#include "store/s3/configuration.h"
#include "store/s3/error_codes.h"
#include "store/s3/s3_upload.h"
#include "store/s3/signer.h"
#include "store/s3/xml.h"

namespace headrace::s3 {
namespace {

using credentials::Credentials;
using remote::Failure;
using Next = Failure::Next;

/// Requests name their target relative to the bucket, since its host follows from the region.
std::string object_path(const std::string& key) { return '/' + http::percent_encode(key, "/"); }

constexpr std::pair<const char*, const char*> kAskForChecksum{"x-amz-checksum-mode", "ENABLED"};

bool wants_virtual_host(const ErrorDocument& error) {
  std::string text = lowercase(error.summary());
  std::erase_if(text, [](char c) { return c == ' ' || c == '-'; });
  return text.find("pathstyle") != std::string::npos ||
         text.find("virtualhost") != std::string::npos;
}

class S3Store final : public remote::RemoteStore {
 public:
  S3Store(std::string bucket, const S3Settings& settings)
      : RemoteStore(settings),
        bucket_(std::move(bucket)),
        options_(settings),
        identity_(choose_identity(settings)) {
    dialect_.part_hedges = !settings.endpoint_url.ends_with(".r2.cloudflarestorage.com");
    dialect_.states_checksums = settings.endpoint_url.empty();
  }

  StoreCapabilities capabilities() const override { return {.ranges = honours_ranges()}; }
  std::string url(std::string_view key) const override {
    return fmt::format("s3://{}/{}", bucket_, key);
  }

  remote::Access access() override {
    return {bucket_url(options_, bucket_, region()), region(),
            identity_->get(/*for_reading=*/false), dialect_.conditions,
            dialect_.checksums && dialect_.states_checksums};
  }

  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    if (key.empty() || key.ends_with('/')) return std::nullopt;
    const http::Reply reply = head(key, io);
    if (reply.status == 404) return std::nullopt;
    const auto size = http::parse_unsigned(reply.header("content-length"));
    // A refused HEAD has no body to say why.
    if (reply.status != 200 || !size) return remote::stat_by_reading(*this, key, io);
    ObjectInfo object{key, *size, version_of(reply)};
    known_checksums_->note(object, stated_checksum(reply));
    return object;
  }

  std::optional<Checksum> checksum(const ObjectInfo& object, const IoContext& io) override {
    std::optional<Checksum> checksum;
    if (known_checksums_->find(object, checksum) || object.version.empty()) return checksum;
    const http::Reply reply = head(object.key, io);
    if (reply.status != 200 || version_of(reply) != object.version) return std::nullopt;
    checksum = stated_checksum(reply);
    known_checksums_->note(object, checksum);
    return checksum;
  }

  ListPage list(const ListRequest& request, const IoContext& io) override {
    http::Query query{{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", request.prefix}};
    if (!request.recursive) query.emplace_back("delimiter", "/");
    if (!request.start_after.empty()) query.emplace_back("start-after", request.start_after);
    if (!request.page_token.empty()) query.emplace_back("continuation-token", request.page_token);
    ListPage page;
    perform(*this,
            {.key = request.prefix,
             .request = {.url = http::query_string(std::move(query))},
             .parse = [&](const http::Reply& reply) { page = parse_listing(reply.body); }},
            io);
    return remote::checked_page(*this, request, std::move(page));
  }

  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    http::Request get{.url = object_path(request.key)};
    if (request.verify && request.offset == 0) get.headers.emplace_back(kAskForChecksum);
    start_read(*this, std::move(get), std::move(request), sink, io);
  }

  std::unique_ptr<ObjectWriter> write(const std::string& key, const WriteOptions& options,
                                      const IoContext& io) override {
    return make_writer(*this, key, make_upload(*this, dialect_, options_, key, options), options,
                       io);
  }

  void remove(const std::string& key, const IoContext& io) override {
    // Without a key, the request would remove the bucket.
    if (!key.empty()) perform(*this, {key, {"DELETE", object_path(key)}, {404}}, io);
  }

  void abort_uploads(const std::string& folder, const NameFilter& chosen,
                     const IoContext& io) override {
    abort_multipart_uploads(*this, "", folder, chosen, io);
  }

 private:
  struct Signer {
    std::shared_ptr<const Credentials> keys;
    std::string region;
  };

  struct FoundRegion {
    std::mutex mutex;
    std::string name;  ///< Empty until the store has named one.
  };

  http::Reply head(const std::string& key, const IoContext& io) {
    return perform(*this,
                   {key, {"HEAD", object_path(key), {kAskForChecksum}}, {301, 400, 403, 404, 501}},
                   io)
        .reply;
  }

  std::string region() const {
    const std::lock_guard lock(found_region_->mutex);
    return found_region_->name.empty() ? options_.region : found_region_->name;
  }

  bool authorize(http::Request& request, remote::Authorization& authorization) override {
    Signer signer{identity_->get(request.is_read()), region()};
    if (!signer.keys) return false;
    request.url.insert(0, bucket_url(options_, bucket_, signer.region));
    if (!options_.requester_pays.empty()) {
      request.headers.emplace_back("x-amz-request-payer", "requester");
    }
    if (!signer.keys->anonymous()) sign(request, *signer.keys, signer.region, std::time(nullptr));
    authorization = std::make_shared<Signer>(std::move(signer));
    return true;
  }

  /// Whether the reply says that the bucket is in another region, which is then used.
  bool follow_region(const Signer& signer, const http::Reply& reply, const ErrorDocument& error) {
    std::string_view named = reply.header("x-amz-bucket-region");
    if (named.empty()) named = error.region;
    if (reply.status >= 404 || named == signer.region || !is_region_name(named)) return false;
    const std::lock_guard lock(found_region_->mutex);
    found_region_->name = named;
    return true;
  }

  Failure diagnose(const http::Request& request, const remote::Authorization& authorization,
                   const http::Reply& reply) override {
    const auto& signer = *static_cast<const Signer*>(authorization.get());
    const ErrorDocument error = parse_error(reply.body);
    Failure failure = remote::failure_from_status(request, reply, error.summary());
    const bool expired = error.code == "ExpiredToken" || error.code == "TokenRefreshRequired";
    if (follow_region(signer, reply, error)) {
      failure.next = Next::kRetryBriefly;
    } else if (wants_virtual_host(error)) {
      failure.message += "; set the storage option addressing_style to virtual";
    } else if (is_unimplemented(request, reply, error)) {
      failure.kind = ErrorKind::kUsage;
    } else if (error.code == "RequestTimeTooSkewed") {
      failure.message += "; set this machine's clock";
    } else if (error.code == "NoSuchBucket") {
      failure.message += "; check the bucket's name and the endpoint";
    } else if (reply.status / 100 == 3) {
      failure.message += "; set the storage option region or endpoint_url";
    } else if (expired || failure.kind == ErrorKind::kPermissionDenied ||
               (reply.status == 400 && signer.keys->anonymous())) {
      if (identity_->on_refused(*signer.keys, expired)) failure.next = Next::kRetryBriefly;
      failure.kind = ErrorKind::kPermissionDenied;
      failure.message += fmt::format(
          "; the request had {}; {}", signer.keys->origin,
          expired ? "renew them"
          : signer.keys->anonymous()
              ? "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
              : "check them, their permissions, and whether the bucket needs requester_pays");
    }
    return failure;
  }

  std::optional<Failure> passing_failure(const http::Request& request,
                                         const http::Reply& reply) const override {
    return passing_failure_in(request, reply);
  }

  std::optional<Checksum> stated_checksum(const http::Reply& reply) const override {
    const std::string_view type = reply.header("x-amz-checksum-type");
    // Older servers do not mark a CRC of the parts' CRCs, but such an object's ETag counts its
    // parts.
    const bool in_parts = reply.header("etag").find('-') != std::string_view::npos;
    for (const CrcKind kind : remote::kCrcKinds) {
      const auto checksum =
          remote::parse_checksum(kind, reply.header(remote::amz_checksum_header(kind)));
      if (!checksum) continue;
      if (type.empty() ? !in_parts || kind == CrcKind::kCrc64Nvme : type == "FULL_OBJECT")
        return checksum;
    }
    return std::nullopt;
  }

  std::string version_of(const http::Reply& reply) const override {
    return remote::bare_etag(reply.header("etag"));
  }

  void require_version(http::Request& request, const std::string& version) const override {
    request.headers.emplace_back("if-match", '"' + version + '"');
  }

  const std::string bucket_;
  const S3Settings options_;
  const std::unique_ptr<credentials::Identity> identity_;
  Dialect dialect_;
  OwnedPerProcess<FoundRegion> found_region_;
  OwnedPerProcess<remote::KnownChecksums> known_checksums_;
};

}  // namespace

std::shared_ptr<Store> make_store(const std::string& bucket, const StoreSettings& settings) {
  if (bucket.ends_with("--x-s3") || bucket.ends_with("--xa-s3")) {
    fail(ErrorKind::kUsage,
         "s3://{}: S3 Express directory buckets are not supported; use a general purpose bucket",
         bucket);
  }
  return std::make_shared<S3Store>(bucket, with_aws_defaults(settings));
}

}  // namespace headrace::s3
