#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/per_process.h"
#include "base/text.h"
#include "store/gcs/gcs_store.h"
#include "store/http/message.h"
#include "store/hub/hub_store.h"
#include "store/local/local_store.h"
#include "store/remote/registry.h"
#include "store/s3/s3_store.h"
#include "store/settings.h"
#include "store/store.h"
#include "store/web/web_store.h"

namespace headrace {
namespace {

/// The one store for `root` under these options and the present environment.
template <typename Make>
std::shared_ptr<Store> shared_store(const std::string& root, const StorageOptions& options,
                                    Make&& make) {
  static constinit PerProcess<remote::Registry<Store>> stores;
  std::string name = root + '\0' + environment_fingerprint();
  for (const auto& [option, value] : options) name += option + '=' + value + '\0';
  return stores->find_or_make(name, [&] { return make(parse_settings(options)); });
}

Location open_bucket(const std::string& scheme, std::string_view rest,
                     const StorageOptions& options) {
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
  return {shared_store(scheme + "://" + bucket, options,
                       [&](const StoreSettings& settings) {
                         return scheme == "s3" ? s3::make_store(bucket, settings)
                                               : gcs::make_store(bucket, settings);
                       }),
          std::string(rest)};
}

Location open_repository(std::string_view rest, const StorageOptions& options) {
  hub::HubUrl url = hub::parse_url(rest);
  return {shared_store(url.repository.url(), options,
                       [&](const StoreSettings& settings) {
                         return hub::make_store(url.repository, settings);
                       }),
          std::move(url.key)};
}

Location open_web(std::string_view url, const StorageOptions& options) {
  const http::UrlParts parts = http::split_url(trim(url));
  if (parts.host.empty()) fail(ErrorKind::kUsage, "the URL '{}' names no host", parts.origin());
  const std::string root = fmt::format("{}://{}{}{}", lowercase(parts.scheme), parts.user,
                                       parts.user.empty() ? "" : "@", lowercase(parts.host));
  std::shared_ptr<Store> store = shared_store(root, options, [&](const StoreSettings& settings) {
    return web::make_store(root, settings);
  });
  if (!parts.query.empty()) store = web::with_query(*store, std::string(parts.query));
  return {std::move(store), std::string(parts.path.substr(parts.path.empty() ? 0 : 1))};
}

Location open_path(std::string_view path) {
  static const std::shared_ptr<Store> local = make_local_store();
  if (path.empty()) fail(ErrorKind::kUsage, "the path or URL is empty");
  return {local, std::filesystem::absolute(path).lexically_normal().string()};
}

}  // namespace

Location StoreSet::open(std::string_view url) const { return open_location(url, options_); }

Location open_location(std::string_view url, const StorageOptions& options) {
  const size_t end = url.find("://");
  if (end == std::string_view::npos) return open_path(url);
  const std::string scheme = lowercase(trim(url.substr(0, end)));
  const std::string_view rest = url.substr(end + 3);
  if (scheme == "file") return open_path(rest);
  if (scheme == "s3" || scheme == "gs") return open_bucket(scheme, rest, options);
  if (scheme == "hf") return open_repository(rest, options);
  if (scheme == "http" || scheme == "https") return open_web(url, options);
  fail(ErrorKind::kUsage,
       "unknown kind of URL '{}://'; use a path, file://, s3://, gs://, hf://, http:// or https://",
       printable(scheme));
}

}  // namespace headrace
