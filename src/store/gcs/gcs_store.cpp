#include "store/gcs/gcs_store.h"

#include "base/text.h"
#include "store/credentials/vendors.h"
#include "store/gcs/gcs_upload.h"
#include "store/gcs/json.h"
#include "store/remote/checksum_text.h"
#include "store/remote/known_checksums.h"
#include "store/remote/ranged_read.h"
#include "store/remote/write_settings.h"
#include "store/s3/abort_uploads.h"
#include "store/s3/error_codes.h"

namespace headrace::gcs {
namespace {

using credentials::Credentials;
using credentials::Identity;
using remote::Failure;

std::string find_endpoint(const StoreSettings& settings) {
  if (!settings.endpoint_url.empty()) return normalize_endpoint(settings.endpoint_url, "https");
  const auto emulator = environment_variable("STORAGE_EMULATOR_HOST");
  return emulator ? normalize_endpoint(trim(*emulator), "http") : "https://storage.googleapis.com";
}

std::string find_payer(const StoreSettings& settings) {
  if (settings.requester_pays != "true") return settings.requester_pays;
  std::string project = or_environment(
      "", {"GOOGLE_CLOUD_QUOTA_PROJECT", "GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT"});
  if (project.empty()) {
    fail(ErrorKind::kUsage,
         "on GCS a project must pay; give its name as the storage option requester_pays, or set "
         "GOOGLE_CLOUD_PROJECT");
  }
  return project;
}

Identity choose_identity(const StoreSettings& settings) {
  if (settings.anonymous) {
    return Identity({.origin = "no credentials, since the storage option anonymous is set"});
  }
  if (!settings.token.empty()) {
    return Identity({.token = settings.token, .origin = "the token in the storage options"});
  }
  if (settings.endpoint_url.empty() && environment_variable("STORAGE_EMULATOR_HOST")) {
    return Identity({.origin = "no credentials, since STORAGE_EMULATOR_HOST is set"});
  }
  const bool configured = environment_variable("GOOGLE_APPLICATION_CREDENTIALS") ||
                          !read_settings_file(settings_path("CLOUDSDK_CONFIG", ".config/gcloud") +
                                              "/application_default_credentials.json")
                               .empty();
  return {credentials::from_google(), !configured && settings.requester_pays.empty()};
}

/// Smaller objects are read in one request, whose reply states the checksum.
constexpr uint64_t kMinNotedBytes = kMiB;
constexpr std::string_view kZonalRefusal =
    "zonal (Rapid Storage) buckets cannot be written to; use a regional bucket";

/// Requests name their target relative to the endpoint.
class GcsStore final : public remote::RemoteStore {
 public:
  GcsStore(std::string bucket, const StoreSettings& settings)
      : RemoteStore(settings),
        bucket_(std::move(bucket)),
        options_(settings),
        endpoint_(find_endpoint(settings)),
        payer_(find_payer(settings)),
        identity_(choose_identity(settings)) {}

  StoreCapabilities capabilities() const override { return {.ranges = honours_ranges()}; }
  std::string url(std::string_view key) const override {
    return fmt::format("gs://{}/{}", bucket_, key);
  }
  std::string identity(std::string_view key) const override { return endpoint_ + ' ' + url(key); }
  remote::Access access() override { return {endpoint_, "", identity_.get(/*for_reading=*/false)}; }

  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    if (key.empty() || key.ends_with('/')) return std::nullopt;
    std::optional<ObjectInfo> object;
    perform(*this,
            {key,
             {.url = object_path(bucket_, key)},
             {404},
             [&](const http::Reply& reply) {
               StoredObject stored = parse_object(reply.body);
               known_checksums_->note(stored.info, stored.checksum);
               object = std::move(stored.info);
             }},
            io);
    return object;
  }

  std::optional<Checksum> checksum(const ObjectInfo& object, const IoContext& io) override {
    std::optional<Checksum> checksum;
    if (!known_checksums_->find(object, checksum) && stat(object.key, io))
      known_checksums_->find(object, checksum);
    return checksum;
  }

  ListPage list(const ListRequest& request, const IoContext& io) override {
    ListPage page = list_with_parts(request, io);
    // startOffset includes its own key.
    std::erase_if(page.objects, [&](const ObjectInfo& object) {
      return object.key <= request.start_after || object.key.ends_with(kPartSuffix);
    });
    return remote::checked_page(*this, request, std::move(page));
  }

  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    // Without that header an object stored with gzip is inflated, and Range is ignored.
    http::Request get{.url = "/download" + object_path(bucket_, request.key) + "?alt=media",
                      .headers = {{"accept-encoding", "gzip"}}};
    start_read(*this, std::move(get), std::move(request), sink, io);
  }

  std::unique_ptr<ObjectWriter> write(const std::string& key, const WriteOptions& options,
                                      const IoContext& io) override {
    if (!takes_writes_) refuse_zonal_bucket(key, io);
    return make_writer(*this, key, make_upload(*this, dialect_, options_, bucket_, key, options),
                       options, io);
  }

  void remove(const std::string& key, const IoContext& io) override {
    if (!key.empty()) perform(*this, {key, {"DELETE", object_path(bucket_, key)}, {404}}, io);
  }

  void abort_uploads(const std::string& folder, const NameFilter& chosen,
                     const IoContext& io) override {
    ListRequest request{.prefix = folder, .recursive = false};
    do {
      const ListPage page = remote::checked_page(*this, request, list_with_parts(request, io));
      for (const ObjectInfo& object : page.objects) {
        const auto whole = whole_of_part(std::string_view(object.key).substr(folder.size()));
        if (whole && chosen(*whole)) remove(object.key, io);
      }
      request.page_token = page.next_page_token;
    } while (!request.page_token.empty());
    s3::abort_multipart_uploads(*this, '/' + bucket_, folder, chosen, io);
  }

 private:
  ListPage list_with_parts(const ListRequest& request, const IoContext& io) {
    http::Query query{{"prefix", request.prefix},
                      {"fields", "items(name,size,generation,crc32c),prefixes,nextPageToken"}};
    if (!request.recursive) query.emplace_back("delimiter", "/");
    if (!request.start_after.empty()) query.emplace_back("startOffset", request.start_after);
    if (!request.page_token.empty()) query.emplace_back("pageToken", request.page_token);
    ListPage page;
    const auto note = [this](const StoredObject& object) {
      if (object.checksum && object.info.size >= kMinNotedBytes)
        known_checksums_->note(object.info, object.checksum);
    };
    perform(*this,
            {.key = request.prefix,
             .request = {.url = "/storage/v1/b/" + bucket_ + "/o" + http::query_string(query)},
             .parse = [&](const http::Reply& reply) { page = parse_listing(reply.body, note); }},
            io);
    return page;
  }

  /// Each of the two requests needs a permission that a writer may lack. The upload's own refusal
  /// then tells.
  void refuse_zonal_bucket(const std::string& key, const IoContext& io) {
    for (const char* resource : {"/storageLayout", ""}) {
      const http::Reply reply =
          perform(*this,
                  {key, {.url = "/storage/v1/b/" + bucket_ + resource}, {400, 403, 404, 405, 501}},
                  io)
              .reply;
      if (describes_zonal_bucket(reply.body))
        fail(ErrorKind::kUsage, "{}: {}", url(key), kZonalRefusal);
      if (reply.status == 200) break;
    }
    takes_writes_ = true;
  }

  bool authorize(http::Request& request, remote::Authorization& authorization) override {
    const auto found = identity_.get(request.is_read());
    if (!found) return false;
    request.url.insert(0, endpoint_);
    if (!payer_.empty()) http::add_parameter(request.url, "userProject", payer_);
    if (!found->anonymous())
      request.headers.emplace_back("authorization", "Bearer " + found->token);
    authorization = found;
    return true;
  }

  Failure diagnose(const http::Request& request, const remote::Authorization& authorization,
                   const http::Reply& reply) override {
    const auto& used = *static_cast<const Credentials*>(authorization.get());
    const std::string detail = parse_error(reply.body);
    Failure failure = remote::failure_from_status(request, reply, detail);
    const auto says = [text = lowercase(detail)](const char* words) {
      return text.find(words) != std::string::npos;
    };
    const bool refuses_write = reply.status == 400 && !request.is_read();
    if (refuses_write && says("crc32c") && says("match")) {
      failure.next = Failure::Next::kRetryBriefly;
      failure.message +=
          "; the bytes were damaged on their way, so check the network and any proxy";
    } else if (refuses_write && (says("appendable") || says("zonal") || says("rapid"))) {
      failure.kind = ErrorKind::kUsage;
      failure.message += fmt::format("; {}", kZonalRefusal);
    } else if (says("requester pays")) {
      failure.kind = ErrorKind::kPermissionDenied;
      failure.message += "; name the project that pays in the storage option requester_pays";
    } else if (failure.kind == ErrorKind::kPermissionDenied) {
      if (identity_.on_refused(used, reply.status == 401)) {
        failure.next = Failure::Next::kRetryBriefly;
      }
      failure.message += fmt::format(
          "; the request had {}; {}", used.origin,
          used.anonymous() || reply.status == 401
              ? "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
              : "check that account's roles on the bucket");
    }
    return failure;
  }

  std::optional<Failure> passing_failure(const http::Request& request,
                                         const http::Reply& reply) const override {
    return s3::passing_failure_in(request, reply);
  }

  std::optional<Checksum> stated_checksum(const http::Reply& reply) const override {
    // The hash is of the stored bytes, which a proxy may have had inflated after all.
    if (reply.header("x-goog-stored-content-encoding") == "gzip" &&
        reply.header("content-encoding") != "gzip") {
      return std::nullopt;
    }
    return remote::parse_checksum(CrcKind::kCrc32c, remote::goog_hash(reply.headers, "crc32c"));
  }

  std::string version_of(const http::Reply& reply) const override {
    return std::string(reply.header("x-goog-generation"));
  }

  void require_version(http::Request& request, const std::string& version) const override {
    http::add_parameter(request.url, "ifGenerationMatch", version);
  }

  const std::string bucket_;
  const StoreSettings options_;
  const std::string endpoint_;
  const std::string payer_;
  Identity identity_;
  s3::Dialect dialect_;
  std::atomic<bool> takes_writes_ = false;
  OwnedPerProcess<remote::KnownChecksums> known_checksums_;
};

}  // namespace

std::shared_ptr<Store> make_store(const std::string& bucket, const StoreSettings& settings) {
  StoreSettings normalized = settings;
  remote::normalize_write_settings(normalized);
  return std::make_shared<GcsStore>(bucket, normalized);
}

}  // namespace headrace::gcs
