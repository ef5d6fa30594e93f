#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "store/credentials/credentials.h"
#include "store/remote/service.h"
#include "store/settings.h"
#include "store/store.h"

namespace headrace::remote {

/// How a store's requests go out at present, for `headrace check`.
struct Access {
  std::string endpoint;  ///< Empty if it is that of the store's URLs.
  std::string region;
  /// Null while the search goes on.
  std::shared_ptr<const credentials::Credentials> signer =
      std::make_shared<credentials::Credentials>(
          credentials::Credentials{.origin = "only what the URL and the storage options hold"});
  /// False once the store has refused a write for its condition.
  bool takes_conditions = true;
  /// False until the store has shown that it knows the CRCs of uploads.
  bool takes_crcs = true;
};

/// A Store that is reached over HTTP. Unless a subclass says otherwise, it can only be read.
class RemoteStore : public Store, public Service {
 public:
  explicit RemoteStore(const StoreSettings& settings)
      : Service({find_network(settings), settings.timeout_seconds, settings.hedge}),
        named_endpoint_(settings.endpoint_url) {}

  std::string url(std::string_view key) const override = 0;
  std::string identity(std::string_view key) const override {
    return named_endpoint_ + ' ' + url(key);
  }

  /// Starts the search for credentials, and throws if it has failed.
  virtual Access access() { return {}; }

  std::unique_ptr<ObjectWriter> write(const std::string& key, const WriteOptions& /*options*/,
                                      const IoContext& /*io*/) override {
    fail_read_only(key);
  }
  void remove(const std::string& key, const IoContext& /*io*/) override { fail_read_only(key); }

 private:
  [[noreturn]] void fail_read_only(const std::string& key) const {
    fail(ErrorKind::kUsage, "{}: can only be read; write to a path, s3:// or gs://", url(key));
  }

  const std::string named_endpoint_;
};

inline Access access_of(Store& store) {
  auto* remote = dynamic_cast<RemoteStore*>(&store);
  return remote != nullptr ? remote->access() : Access();
}

/// Refuses a page that points back at itself, on which a listing would never end.
inline ListPage checked_page(const Store& store, const ListRequest& request, ListPage page) {
  if (!request.page_token.empty() && page.next_page_token == request.page_token) {
    fail(ErrorKind::kUnavailable,
         "{}: the store sends the same page of the listing again and again",
         store.url(request.prefix));
  }
  return page;
}

}  // namespace headrace::remote
