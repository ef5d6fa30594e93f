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

struct Target {
  remote::RemoteStore& store;
  std::string bucket;
  std::string key;
  bool overwrite;

  remote::Exchange insert(const std::string& name, http::Query query) const {
    query.emplace_back("name", name);
    return {
        key,
        {"POST",
         fmt::format("/upload/storage/v1/b/{}/o{}", bucket, http::query_string(std::move(query))),
         {{"content-type", "application/octet-stream"}}}};
  }

  /// Sends the request that creates the object itself.
  remote::Published publish(remote::Exchange exchange, const IoContext& io) const {
    if (!overwrite) http::add_parameter(exchange.request.url, "ifGenerationMatch", "0");
    remote::Published published;
    exchange.expected = {412};
    exchange.parse = [&](const http::Reply& reply) {
      published.version = parse_object(reply.body).version;
    };
    published.repeated = perform(store, std::move(exchange), io).repeated;
    return published;
  }
};

void expect_object(const http::Reply& reply) { parse_object(reply.body); }

class CompositeUpload final : public remote::PartedUpload {
 public:
  explicit CompositeUpload(Target target) : target_(std::move(target)) {}

  remote::Exchange part(int /*number*/) override {
    const std::string name = add_temporary();
    remote::Exchange exchange = target_.insert(name, {{"uploadType", "media"}});
    exchange.parse = [this, name](const http::Reply& reply) {
      expect_object(reply);
      const std::lock_guard lock(mutex_);
      unanswered_.erase(name);
    };
    const std::lock_guard lock(mutex_);
    unanswered_.insert(name);
    return exchange;
  }

  remote::Published complete(const std::vector<http::Reply>& /*replies*/,
                             const IoContext& io) override {
    std::vector<std::string> level = temporaries_;
    while (level.size() > kMaxComposeSources) level = compose_groups(level, io);
    const std::string document = compose_document(level);
    return target_.publish(compose(target_.key, document), io);
  }

  void clean_up(const IoContext& io) override {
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
    return temporaries_.emplace_back(
        fmt::format("{}.{}-{}{}", target_.key, token_, temporaries_.size(), kPartSuffix));
  }

  remote::Exchange compose(const std::string& name, const std::string& document) const {
    return {.key = target_.key,
            .request = {"POST",
                        object_path(target_.bucket, name) + "/compose",
                        {{"content-type", "application/json"}},
                        {bytes_of(document)}},
            .parse = expect_object};
  }

  std::vector<std::string> compose_groups(const std::vector<std::string>& sources,
                                          const IoContext& io) {
    std::vector<std::string> groups(ceil_div(sources.size(), kMaxComposeSources));
    for (std::string& name : groups) name = add_temporary();
    parallel_for(groups.size(), kParallelRequests, [&](size_t i) {
      const auto first = sources.begin() + i * kMaxComposeSources;
      const std::string document = compose_document(
          {first, first + std::min<size_t>(kMaxComposeSources, sources.end() - first)});
      perform(target_.store, compose(groups[i], document), io);
    });
    return groups;
  }

  const Target target_;
  const std::string token_ = random_token();
  std::vector<std::string> temporaries_;
  std::mutex mutex_;  ///< Guards `unanswered_` while parts are in flight.
  std::set<std::string> unanswered_;
};

class Upload final : public remote::UploadProtocol {
 public:
  explicit Upload(Target target) : target_(std::move(target)) {}

  remote::Published put(std::vector<Bytes> body, const IoContext& io) override {
    remote::Exchange exchange =
        target_.insert(target_.key, {{"uploadType", body.empty() ? "multipart" : "media"}});
    const std::string envelope = body.empty() ? empty_object_document(target_.key) : "";
    if (body.empty()) {
      // Emulators fail on an upload that has no body at all.
      exchange.request.headers = {{"content-type", "multipart/related; boundary=headrace"}};
      body.push_back(bytes_of(envelope));
    }
    exchange.request.body = std::move(body);
    return target_.publish(std::move(exchange), io);
  }

  void begin(std::unique_ptr<remote::PartedUpload>& upload, const IoContext& io) override {
    if (target_.overwrite) {
      upload = std::make_unique<s3::MultipartUpload>(target_.store, '/' + target_.bucket,
                                                     target_.key, true);
      if (static_cast<s3::MultipartUpload&>(*upload).begin({404, 405, 501}, io)) return;
    }
    upload = std::make_unique<CompositeUpload>(target_);
  }

 private:
  const Target target_;
};

}  // namespace

std::string object_path(const std::string& bucket, const std::string& key) {
  return fmt::format("/storage/v1/b/{}/o/{}", bucket, http::percent_encode(key));
}

std::unique_ptr<remote::UploadProtocol> make_upload(remote::RemoteStore& store, std::string bucket,
                                                    std::string key, bool overwrite) {
  return std::make_unique<Upload>(Target{store, std::move(bucket), std::move(key), overwrite});
}

}  // namespace headrace::gcs
