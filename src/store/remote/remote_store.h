#pragma once

#include <string>
#include <string_view>

#include "store/remote/service.h"
#include "store/settings.h"
#include "store/store.h"

namespace headrace::remote {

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
