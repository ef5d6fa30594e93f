#include "store/http/route.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "store/http/message.h"

namespace headrace::http {
namespace {

/// libcurl's, for a proxy that is not reached over TLS.
constexpr uint16_t kDefaultProxyPort = 1080;

/// The 4 or 16 bytes of an IP address; empty for other text.
std::string address_bytes(const std::string& text) {
  std::array<char, 16> bytes{};
  if (inet_pton(AF_INET, text.c_str(), bytes.data()) == 1) return {bytes.data(), 4};
  if (inet_pton(AF_INET6, text.c_str(), bytes.data()) == 1) return {bytes.data(), 16};
  return {};
}

/// `network` is an address, perhaps with "/BITS".
bool is_in_network(const std::string& address, const std::string& network) {
  const size_t slash = network.find('/');
  const std::string base = address_bytes(network.substr(0, slash));
  const auto bits =
      slash == std::string::npos ? 8 * base.size() : parse_unsigned(network.substr(slash + 1));
  if (base.empty() || base.size() != address.size() || !bits || *bits > 8 * base.size()) {
    return false;
  }
  for (size_t bit = 0; bit < *bits; ++bit) {
    if (((address[bit / 8] ^ base[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

Route route_by_proxy(std::string_view proxy) {
  Route route;
  std::string scheme = "http";
  if (const size_t end = proxy.find("://");
      end != std::string_view::npos && end == proxy.find(':')) {
    scheme = lowercase(proxy.substr(0, end));
    proxy.remove_prefix(end + 3);
  }
  // People leave '#', '/' and '@' in a password unescaped.
  if (const size_t at = proxy.rfind('@'); at != std::string_view::npos) {
    const size_t colon = std::min(proxy.find(':'), at);
    route.proxy_user = proxy.substr(0, colon);
    if (colon < at) route.proxy_password = proxy.substr(colon + 1, at - colon - 1);
    proxy.remove_prefix(at + 1);
  }
  proxy = proxy.substr(0, proxy.find('/'));
  const auto host = parse_host(proxy, scheme == "https" ? 443 : kDefaultProxyPort);
  if (!host) {
    fail(ErrorKind::kUsage,
         "the proxy in https_proxy, http_proxy or all_proxy is not of the form "
         "http://[user:password@]host[:port]");
  }
  route.first_hop = *host;
  route.proxy = fmt::format("{}://{}", scheme, proxy);
  return route;
}

}  // namespace

std::optional<HostAndPort> parse_host(std::string_view text, uint16_t default_port) {
  std::optional<uint64_t> port = default_port;
  if (const size_t colon = text.rfind(':');
      colon != std::string_view::npos && !text.ends_with(']')) {
    if (colon + 1 < text.size()) port = parse_unsigned(text.substr(colon + 1));
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) {
    text = text.substr(1, text.size() - 2);
  } else if (text.find(':') != std::string_view::npos) {
    return std::nullopt;
  }
  if (text.empty() || !port || *port > UINT16_MAX) return std::nullopt;
  return HostAndPort{lowercase(text), static_cast<uint16_t>(*port)};
}

Route find_route(std::string_view url, const Network& network) {
  const UrlParts parts = split_url(url);
  const bool secure = lowercase(parts.scheme) == "https";
  auto host = parse_host(parts.host, secure ? 443 : 80);
  if (!host) fail(ErrorKind::kUsage, "the URL has no host, or a port that is not a number");
  const std::string& proxy = secure ? network.https_proxy : network.http_proxy;
  if (proxy.empty() || is_exempt(*host, network.no_proxy)) return {std::move(*host)};
  return route_by_proxy(proxy);
}

bool is_exempt(const HostAndPort& host, std::string_view no_proxy) {
  std::string list = lowercase(no_proxy);
  std::ranges::replace(list, ' ', ',');
  const std::string address = address_bytes(host.name);
  std::string_view name = host.name;
  if (name.ends_with('.')) name.remove_suffix(1);
  return std::ranges::any_of(split(list, ','), [&](const std::string& entry) {
    if (entry == "*" || is_in_network(address, entry)) return true;
    const auto named = parse_host(entry, host.port);
    if (!named || named->port != host.port) return false;
    if (!address.empty()) return is_in_network(address, named->name);
    std::string domain = named->name;
    domain.erase(0, domain.find_first_not_of("*."));
    if (domain.ends_with('.')) domain.pop_back();
    return !domain.empty() && (name == domain || name.ends_with('.' + domain));
  });
}

bool is_address(const std::string& host) {
  return host == "localhost" || host.ends_with(".localhost") ||
         host.find(':') != std::string::npos || !address_bytes(host).empty();
}

}  // namespace headrace::http
