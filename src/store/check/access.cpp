#include "store/check/access.h"

#include <curl/curl.h>
#include <sys/utsname.h>

#include <cmath>

#include "base/parallel.h"
#include "base/units.h"
#include "base/version.h"
#include "store/remote/remote_store.h"

namespace headrace::check {

std::string describe_client() {
  utsname system{};
  uname(&system);
  const curl_version_info_data& curl = *curl_version_info(CURLVERSION_NOW);
  return fmt::format("Headrace {}, libcurl {}, {}; {} {} on {}, {}", version(), curl.version,
                     curl.ssl_version != nullptr ? curl.ssl_version : "no TLS", system.sysname,
                     system.release, system.machine, counted(available_cores(), "core"));
}

Finding check_credentials(Store& store, Redactor& redactor, const std::stop_token& stop) {
  constexpr double kPollSeconds = 0.02;
  if (!store.capabilities().remote) return skipped("files need none");
  std::shared_ptr<const credentials::Credentials> found;
  while ((found = remote::access_of(store).signer) == nullptr) sleep_for(kPollSeconds, stop);
  for (const std::string& value : {found->key_id, found->secret, found->token})
    redactor.hide(value);
  if (std::isinf(found->lifetime)) return passed(found->origin);
  return passed(
      fmt::format("{}, to be renewed within {:.0f} min", found->origin, found->lifetime / 60));
}

std::string describe_endpoint(const Location& location, const StoreSettings& settings) {
  if (!location.store->capabilities().remote) return "this machine's file system";
  const remote::Access access = remote::access_of(*location.store);
  const std::string url = access.endpoint.empty() ? location.url() : access.endpoint;
  std::string text = http::split_url(url).origin();
  if (!access.region.empty()) text += ", region " + access.region;
  const std::string proxy = http::find_route(url, find_network(settings)).proxy;
  if (!proxy.empty()) text += ", through the proxy " + proxy;
  return text;
}

}  // namespace headrace::check
