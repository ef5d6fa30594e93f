#include "store/web/web_store.h"

#include "store/remote/ranged_read.h"
#include "store/remote/remote_store.h"

namespace headrace::web {
namespace {

class WebStore final : public remote::RemoteStore {
 public:
  WebStore(std::string root, const StoreSettings& settings)
      : RemoteStore(settings), root_(std::move(root)), token_(settings.token) {}

  StoreCapabilities capabilities() const override {
    return {.list = false, .write = false, .ranges = honours_ranges()};
  }
  std::string url(std::string_view key) const override {
    return fmt::format("{}/{}", http::split_url(root_).origin(), key);
  }

  std::string identity(std::string_view key) const override { return url(key); }

  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    return remote::stat_by_reading(*this, key, io);
  }

  ListPage list(const ListRequest& request, const IoContext& /*io*/) override {
    fail(ErrorKind::kUsage,
         "{}: a web server cannot list its files; name a file or a table of URLs",
         url(request.prefix));
  }

  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    read_with_query(std::move(request), "", sink, io);
  }

  void read_with_query(ReadRequest request, std::string_view query, ReadSink& sink,
                       const IoContext& io) {
    // What is valid in a path stays as it is, since a signature may cover it.
    http::Request get{
        .url = fmt::format("{}/{}{}{}", root_, http::percent_encode(request.key, "/%!$&'()*+,;=:@"),
                           query.empty() ? "" : "?", query),
        .follow_redirects = true};
    start_read(*this, std::move(get), std::move(request), sink, io);
  }

 private:
  bool authorize(http::Request& request, remote::Authorization& /*authorization*/) override {
    if (!token_.empty()) request.headers.emplace_back("authorization", "Bearer " + token_);
    return true;
  }

  bool may_be_restarting() const override { return false; }

  remote::Failure diagnose(const http::Request& request,
                           const remote::Authorization& /*authorization*/,
                           const http::Reply& reply) override {
    // The body is left out: it is a page for a browser, and may repeat a signed query.
    remote::Failure failure = remote::failure_from_status(request, reply, "");
    if (failure.kind == ErrorKind::kPermissionDenied) {
      failure.message += "; renew a signed URL, or set the storage option token";
    }
    return failure;
  }

  std::string version_of(const http::Reply& reply) const override {
    const std::string_view etag = reply.header("etag");
    return remote::bare_etag(etag.empty() ? reply.header("last-modified") : etag);
  }

  const std::string root_;
  const std::string token_;
};

class QueryView final : public Store {
 public:
  QueryView(std::shared_ptr<WebStore> store, std::string query)
      : store_(std::move(store)), query_(std::move(query)) {}

  StoreCapabilities capabilities() const override { return store_->capabilities(); }
  std::string url(std::string_view key) const override { return store_->url(key); }
  std::string identity(std::string_view key) const override { return url(key) + '?' + query_; }
  std::optional<ObjectInfo> stat(const std::string& key, const IoContext& io) override {
    return remote::stat_by_reading(*this, key, io);
  }
  ListPage list(const ListRequest& request, const IoContext& io) override {
    return store_->list(request, io);
  }
  void read(ReadRequest request, ReadSink& sink, const IoContext& io) override {
    store_->read_with_query(std::move(request), query_, sink, io);
  }
  std::unique_ptr<ObjectWriter> write(const std::string& key, const WriteOptions& options,
                                      const IoContext& io) override {
    return store_->write(key, options, io);
  }
  void remove(const std::string& key, const IoContext& io) override { store_->remove(key, io); }

 private:
  const std::shared_ptr<WebStore> store_;
  const std::string query_;
};

}  // namespace

std::shared_ptr<Store> make_store(std::string root, const StoreSettings& settings) {
  return std::make_shared<WebStore>(std::move(root), settings);
}

std::shared_ptr<Store> with_query(const std::shared_ptr<Store>& store, std::string query) {
  return std::make_shared<QueryView>(std::static_pointer_cast<WebStore>(store), std::move(query));
}

}  // namespace headrace::web
