#include <unistd.h>

#include <algorithm>
#include <limits>

#include "base/environment.h"
#include "base/error.h"
#include "base/per_process.h"
#include "base/text.h"
#include "store/gcs/gcs_store.h"
#include "store/http/message.h"
#include "store/hub/hub_store.h"
#include "store/local/local_store.h"
#include "store/local/paths.h"
#include "store/remote/registry.h"
#include "store/s3/s3_store.h"
#include "store/settings.h"
#include "store/store.h"
#include "store/web/web_store.h"

namespace headrace {
namespace {

/// Opening one of these again finds its region and its limits known.
constexpr size_t kRecentBuckets = 16;
/// A table of URLs may name millions of servers.
constexpr size_t kServersInSet = 4096;

/// Refuses a URL that was handled as a path, without showing it, since it may be signed.
void refuse_mangled_url(std::string_view path) {
  for (const std::string_view start : {"s3:/", "gs:/", "hf:/", "http:/", "https:/"}) {
    const size_t at = path.find(start);
    if (at == std::string_view::npos || (at > 0 && path[at - 1] != '/')) continue;
    if (access(std::string(path.substr(0, at + start.size())).c_str(), F_OK) == 0) continue;
    fail(ErrorKind::kUsage,
         "a URL has '{0}' in place of '{0}/' at its start, as after pathlib.Path or "
         "os.path.abspath; pass it as a plain string",
         start);
  }
}

Location open_path(std::string_view path) {
  if (path.empty()) fail(ErrorKind::kUsage, "the path or URL is empty");
  refuse_mangled_url(path);
  return {local_store(), local::absolute_path(path)};
}

}  // namespace

class StoreSet::Stores {
 public:
  explicit Stores(StorageOptions options) : options_(std::move(options)) {}

  Location open_bucket(const std::string& scheme, std::string_view rest);
  Location open_repository(std::string_view rest);
  Location open_web(std::string_view url);

 private:
  using Named = remote::Registry<Store, std::numeric_limits<size_t>::max()>;

  template <typename Registry, typename Make>
  std::shared_ptr<Store> find_or_make(Registry& registry, const std::string& root, Make&& make) {
    return registry.find_or_make(root, [&] {
      const EnvironmentScope scope(environment_);
      return make(parse_settings(options_));
    });
  }

  const StorageOptions options_;
  const Environment environment_ = Environment::current();
  OwnedPerProcess<Named> named_;
  OwnedPerProcess<remote::Registry<Store, kServersInSet>> servers_;
};

Location StoreSet::Stores::open_bucket(const std::string& scheme, std::string_view rest) {
  const std::string bucket(rest.substr(0, rest.find('/')));
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  if (bucket.empty() || bucket.front() == '.' ||
      !std::all_of(bucket.begin(), bucket.end(), is_allowed)) {
    fail(ErrorKind::kUsage,
         "not a bucket's name after {0}://; write {0}://BUCKET/KEY, and give an endpoint or keys "
         "as storage options",
         scheme);
  }
  rest.remove_prefix(std::min(bucket.size() + 1, rest.size()));
  const std::string root = scheme + "://" + bucket;
  const auto make = [&](const StoreSettings& settings) {
    static constinit PerProcess<remote::Registry<Store, kRecentBuckets>> recent;
    std::string name = root + '\0' + environment_fingerprint();
    for (const auto& [option, value] : options_) name += option + '=' + value + '\0';
    return recent->find_or_make(name, [&] {
      return scheme == "s3" ? s3::make_store(bucket, settings) : gcs::make_store(bucket, settings);
    });
  };
  return {find_or_make(*named_, root, make), std::string(rest)};
}

Location StoreSet::Stores::open_repository(std::string_view rest) {
  hub::HubUrl url = hub::parse_url(rest);
  return {find_or_make(*named_, url.repository.url(),
                       [&](const StoreSettings& settings) {
                         return hub::make_store(url.repository, settings);
                       }),
          std::move(url.key)};
}

Location StoreSet::Stores::open_web(std::string_view url) {
  const http::UrlParts parts = http::split_url(trim(url));
  if (parts.host.empty()) fail(ErrorKind::kUsage, "the URL '{}' names no host", parts.origin());
  if (!http::parse_host(parts.host, 0)) {
    fail(ErrorKind::kUsage,
         "the port of a URL is not a number; in a password, write '/', '?' and '#' as %2F, %3F and "
         "%23");
  }
  const std::string root = fmt::format("{}://{}{}{}", lowercase(parts.scheme), parts.user,
                                       parts.user.empty() ? "" : "@", lowercase(parts.host));
  std::shared_ptr<Store> store = find_or_make(*servers_, root, [&](const StoreSettings& settings) {
    return web::make_store(root, settings);
  });
  if (!parts.query.empty()) store = web::with_query(store, std::string(parts.query));
  return {std::move(store), std::string(parts.path.substr(parts.path.empty() ? 0 : 1))};
}

StoreSet::StoreSet(StorageOptions options)
    : stores_(std::make_shared<Stores>(std::move(options))) {}

Location StoreSet::open(std::string_view url) const {
  const size_t end = url.find("://");
  if (end == std::string_view::npos || url.find('/') < end) return open_path(url);
  const std::string scheme = lowercase(trim(url.substr(0, end)));
  const std::string_view rest = url.substr(end + 3);
  if (scheme == "file") return open_path(local::path_of_file_url(rest));
  if (scheme == "s3" || scheme == "gs") return stores_->open_bucket(scheme, rest);
  if (scheme == "hf") return stores_->open_repository(rest);
  if (scheme == "http" || scheme == "https") return stores_->open_web(url);
  fail(ErrorKind::kUsage,
       "unknown kind of URL '{}://'; use a path, file://, s3://, gs://, hf://, http:// or https://",
       printable(scheme));
}

Location open_location(std::string_view url, const StorageOptions& options) {
  return StoreSet(options).open(url);
}

}  // namespace headrace
