#include "store/hub/hub_store.h"

#include "base/parallel.h"
#include "store/hub/hub_api.h"
#include "store/hub/hub_cache.h"
#include "store/remote/ranged_read.h"
#include "store/remote/remote_store.h"

namespace headrace::hub {
namespace {

constexpr double kPollSeconds = 0.002;
constexpr std::string_view kNotCached =
    "not in the Hub's cache, and HF_HUB_OFFLINE forbids requests; unset it";

class HubStore final : public remote::RemoteStore {
 public:
  HubStore(const Repository& repository, const StoreSettings& options)
      : RemoteStore(options),
        api_(std::make_shared<HubApi>(repository, options, settings())),
        cache_(repository) {
    if (!api_->is_offline()) return;
    if (const std::string commit = cache_.last_commit(); !commit.empty()) api_->pin(commit);
  }
  ~HubStore() override { api_->stop(); }

  StoreCapabilities capabilities() const override {
    return {.write = false, .ranges = honours_ranges()};
  }
  std::string url(std::string_view key) const override { return api_->url(key); }
  std::string identity(std::string_view key) const override {
    return api_->endpoint() + ' ' + url(key);
  }
  remote::Access access() override {
    return {api_->endpoint(), "",
            std::make_shared<credentials::Credentials>(api_->current_token())};
  }

  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    if (key.empty() || key.ends_with('/')) return std::nullopt;
    if (auto cached = cache_.stat(api_->commit(), key); cached || has_only_cache()) return cached;
    const std::shared_ptr<const ResolvedFile> file = await_resolved(key, io);
    if (file->url.empty()) return std::nullopt;
    if (!file->size || file->version.empty()) return remote::stat_by_reading(*this, key, io);
    return ObjectInfo{key, *file->size, file->version};
  }

  std::string sha256(const ObjectInfo& object, const IoContext& io) override {
    if (cache_.stat(api_->commit(), object.key) || has_only_cache()) return {};
    return await_resolved(object.key, io)->sha256;
  }

  ListPage list(const ListRequest& request, const IoContext& io) override {
    if (!has_only_cache()) return api_->list(request, io);
    ListPage page = cache_.list(api_->commit(), request, io);
    const std::string name = request.prefix.substr(0, request.prefix.find_last_not_of('/') + 1);
    if (page.objects.empty() && page.folders.empty() && request.start_after.empty() &&
        !cache_.stat(api_->commit(), name)) {
      fail(ErrorKind::kNotFound, "{}: {}", url(name), kNotCached);
    }
    return page;
  }

  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    if (cache_.try_read(api_->commit(), request, sink, io)) return;
    // The key stands in for the URL until the file is resolved.
    http::Request get{.url = request.key, .follow_redirects = true};
    start_read(*this, std::move(get), std::move(request), sink, io);
  }

  std::string export_lookups() const override { return api_->export_lookups(); }
  void import_lookups(std::string_view lookups) override { api_->import_lookups(lookups); }

 private:
  struct Source {
    std::string key;
    std::shared_ptr<const ResolvedFile> file;
  };

  std::shared_ptr<const ResolvedFile> await_resolved(const std::string& key, const IoContext& io) {
    std::shared_ptr<const ResolvedFile> file;
    while ((file = api_->resolve(key)) == nullptr) sleep_for(kPollSeconds, io.stop);
    return file;
  }

  bool has_only_cache() const { return api_->is_offline() && !api_->commit().empty(); }

  bool authorize(http::Request& request, remote::Authorization& authorization) override {
    if (has_only_cache()) fail(ErrorKind::kNotFound, "{}", kNotCached);
    Source source{request.url, api_->resolve(request.url)};
    if (!source.file) return false;
    if (source.file->url.empty()) {
      fail(ErrorKind::kNotFound, "not found; check the names of the repository and the file");
    }
    request.url = source.file->url;
    authorization = std::make_shared<Source>(std::move(source));
    return api_->authorize(request, authorization);
  }

  bool authorize_has_deadline() const override { return true; }

  remote::Failure diagnose(const http::Request& request, const remote::Authorization& authorization,
                           const http::Reply& reply) override {
    if (api_->is_own(request)) return api_->diagnose(request, authorization, reply);
    remote::Failure failure = remote::failure_from_status(request, reply, "");
    if (failure.kind == ErrorKind::kPermissionDenied) {
      // The signed URL has probably expired.
      const auto& source = *static_cast<const Source*>(authorization.get());
      api_->forget(source.key, source.file.get());
      failure.next = remote::Failure::Next::kRetryBriefly;
    }
    return failure;
  }

  std::string version_of(const http::Reply& reply) const override {
    return api_->version_of(reply);
  }

  const std::shared_ptr<HubApi> api_;
  const HubCache cache_;
};

}  // namespace

std::shared_ptr<Store> make_store(const Repository& repository, const StoreSettings& settings) {
  return std::make_shared<HubStore>(repository, settings);
}

}  // namespace headrace::hub
