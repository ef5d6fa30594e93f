#include "store/gcs/gcs_upload.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/parallel.h"
#include "base/random.h"
#include "store/gcs/json.h"
#include "store/s3/multipart.h"

namespace headrace::gcs {
namespace {

constexpr size_t kMaxComposeSources = 32;
constexpr int kParallelRequests = 16;
/// Fits into the time that a writer gets to clean up after Ctrl-C.
constexpr double kLateLandingSeconds = 0.4;

/// "bucket-owner-read" becomes "bucketOwnerRead".
std::string camel_case(std::string text) {
  for (size_t dash = 0; (dash = text.find('-')) != std::string::npos;) {
    text.erase(dash, 1);
    text[dash] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[dash])));
  }
  return text;
}

/// A request that creates an object, whose content goes between `head` and `tail`.
struct Insertion {
  remote::Exchange exchange;
  std::string head;
  std::string tail;
};

struct Target {
  remote::RemoteStore& store;
  const StoreSettings& settings;
  std::string bucket;
  std::string key;
  WriteOptions options;
  std::string token = random_token() + random_token();

  NewObject describe(const std::string& name, const std::optional<Checksum>& checksum) const {
    return {name, token, settings.storage_class, checksum};
  }

  remote::Exchange post(const std::string& path, http::Query query,
                        const std::string& content_type) const {
    if (!settings.kms_key_id.empty()) query.emplace_back("kmsKeyName", settings.kms_key_id);
    return {
        key,
        {"POST", path + http::query_string(std::move(query)), {{"content-type", content_type}}}};
  }

  Insertion insert(const std::string& name, const std::optional<Checksum>& checksum) const {
    const std::string boundary = random_token() + random_token();
    return {post(fmt::format("/upload/storage/v1/b/{}/o", bucket),
                 {{"name", name}, {"uploadType", "multipart"}},
                 "multipart/related; boundary=" + boundary),
            fmt::format("--{0}\r\nContent-Type: application/json\r\n\r\n{1}\r\n"
                        "--{0}\r\nContent-Type: application/octet-stream\r\n\r\n",
                        boundary, resource_document(describe(name, checksum))),
            fmt::format("\r\n--{}--", boundary)};
  }

  /// Sends the request that creates the object itself.
  remote::Published publish(remote::Exchange exchange, const char* acl_parameter,
                            const IoContext& io) const {
    std::string& url = exchange.request.url;
    if (!options.overwrite) http::add_parameter(url, "ifGenerationMatch", "0");
    if (!settings.acl.empty()) http::add_parameter(url, acl_parameter, camel_case(settings.acl));
    remote::Published published;
    exchange.expected.push_back(412);
    exchange.parse = [&](const http::Reply& reply) {
      StoredObject object = parse_object(reply.body);
      published.version = std::move(object.info.version);
      published.checksum = object.checksum;
    };
    const remote::Outcome outcome = perform(store, std::move(exchange), io);
    published.exists = outcome.reply.status == 412;
    published.repeated = outcome.repeated;
    return published;
  }
};

/// Every temporary object has the upload's token in its name, so none can be another writer's.
class CompositeUpload final : public remote::PartedUpload {
 public:
  explicit CompositeUpload(const Target& target) : target_(target) {}

  remote::Exchange part(int /*number*/, const std::shared_ptr<remote::PartBody>& body) override {
    const std::string name = add_temporary();
    Insertion insertion = target_.insert(name, body->checksum());
    body->set_framing({.head = [head = insertion.head](uint64_t, uint64_t) { return head; },
                       .tail = [tail = insertion.tail](const Checksum&) { return tail; }});
    insertion.exchange.parse = [this, name, body](const http::Reply& reply) {
      body->check_against(parse_object(reply.body).checksum);
      const std::lock_guard lock(mutex_);
      unanswered_.erase(name);
    };
    const std::lock_guard lock(mutex_);
    unanswered_.insert(name);
    return std::move(insertion.exchange);
  }

  remote::Published complete(std::vector<remote::SentPart> /*parts*/,
                             const std::optional<Checksum>& checksum,
                             const IoContext& io) override {
    std::vector<std::string> level = temporaries_;
    while (level.size() > kMaxComposeSources) level = compose_groups(level, io);
    const std::string document = compose_document(target_.describe(target_.key, checksum), level);
    remote::Published published =
        target_.publish(compose(target_.key, document), "destinationPredefinedAcl", io);
    composed_ = published.version.has_value();
    return published;
  }

  void clean_up(const IoContext& io) override {
    // Emulators leave the sources of a composed object.
    if (composed_ && !target_.store.stat(temporaries_.back(), io)) return;
    remove(temporaries_, io);
    if (unanswered_.empty()) return;
    // A cancelled part whose bytes had all been sent may become an object after its removal.
    sleep_for(kLateLandingSeconds, io.stop);
    remove({unanswered_.begin(), unanswered_.end()}, io);
  }

 private:
  void remove(const std::vector<std::string>& names, const IoContext& io) const {
    parallel_for(names.size(), kParallelRequests,
                 [&](size_t i) { target_.store.remove(names[i], io); });
  }

  std::string add_temporary() {
    return temporaries_.emplace_back(fmt::format(
        "{}.{}-{}{}", target_.key, target_.token.substr(0, 16), temporaries_.size(), kPartSuffix));
  }

  /// A repeated request finds that the first has removed the sources. If they were lost in another
  /// way, the last composition fails.
  remote::Exchange compose(const std::string& name, const std::string& document) const {
    remote::Exchange exchange =
        target_.post(object_path(target_.bucket, name) + "/compose", {}, "application/json");
    exchange.request.body = {bytes_of(document)};
    exchange.expected = {404};
    exchange.parse = [](const http::Reply& reply) { parse_object(reply.body); };
    return exchange;
  }

  std::vector<std::string> compose_groups(const std::vector<std::string>& sources,
                                          const IoContext& io) {
    std::vector<std::string> groups(ceil_div(sources.size(), kMaxComposeSources));
    for (std::string& name : groups) name = add_temporary();
    parallel_for(groups.size(), kParallelRequests, [&](size_t i) {
      const auto first = sources.begin() + i * kMaxComposeSources;
      const std::string document = compose_document(
          target_.describe(groups[i], std::nullopt),
          {first, first + std::min<size_t>(kMaxComposeSources, sources.end() - first)});
      perform(target_.store, compose(groups[i], document), io);
    });
    return groups;
  }

  const Target& target_;
  std::vector<std::string> temporaries_;
  bool composed_ = false;
  std::mutex mutex_;  ///< Guards `unanswered_` while parts are in flight.
  std::set<std::string> unanswered_;
};

class Upload final : public remote::UploadProtocol {
 public:
  Upload(Target target, s3::Dialect& dialect) : target_(std::move(target)), dialect_(dialect) {}

  remote::Published put(const std::vector<Bytes>& body, const std::optional<Checksum>& checksum,
                        const IoContext& io) override {
    Insertion insertion = target_.insert(target_.key, checksum);
    std::vector<Bytes>& pieces = insertion.exchange.request.body = body;
    pieces.insert(pieces.begin(), bytes_of(insertion.head));
    pieces.push_back(bytes_of(insertion.tail));
    return target_.publish(std::move(insertion.exchange), "predefinedAcl", io);
  }

  void begin(std::unique_ptr<remote::PartedUpload>& upload, const IoContext& io) override {
    if (target_.options.overwrite) {
      http::Headers headers{{fmt::format("x-goog-meta-{}", remote::kTokenName), target_.token},
                            {"x-goog-encryption-kms-key-name", target_.settings.kms_key_id},
                            {"x-goog-acl", target_.settings.acl},
                            {"x-goog-storage-class", target_.settings.storage_class}};
      std::erase_if(headers, [](const auto& header) { return header.second.empty(); });
      upload = std::make_unique<s3::MultipartUpload>(
          s3::UploadTarget{target_.store, dialect_, '/' + target_.bucket, target_.key,
                           target_.options, std::move(headers), /*on_gcs=*/true});
      if (static_cast<s3::MultipartUpload&>(*upload).begin({404, 405, 501}, io)) return;
    }
    upload = std::make_unique<CompositeUpload>(target_);
  }

  std::optional<remote::Occupant> occupant(const IoContext& io) override {
    std::optional<remote::Occupant> occupant;
    perform(target_.store,
            {target_.key,
             {.url = object_path(target_.bucket, target_.key)},
             {404},
             [&](const http::Reply& reply) {
               const StoredObject object = parse_object(reply.body);
               occupant = {object.info.version, object.token == target_.token};
             }},
            io);
    return occupant;
  }

 private:
  const Target target_;
  s3::Dialect& dialect_;
};

}  // namespace

std::optional<std::string_view> whole_of_part(std::string_view name) {
  if (!name.ends_with(kPartSuffix)) return std::nullopt;
  name.remove_suffix(kPartSuffix.size());
  return name.substr(0, name.rfind('.'));
}

std::string object_path(const std::string& bucket, const std::string& key) {
  return fmt::format("/storage/v1/b/{}/o/{}", bucket, http::percent_encode(key));
}

std::unique_ptr<remote::UploadProtocol> make_upload(remote::RemoteStore& store,
                                                    s3::Dialect& dialect,
                                                    const StoreSettings& settings,
                                                    std::string bucket, std::string key,
                                                    const WriteOptions& options) {
  return std::make_unique<Upload>(
      Target{store, settings, std::move(bucket), std::move(key), options}, dialect);
}

}  // namespace headrace::gcs
