#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace headrace::http {

/// How servers are reached, and whom to trust.
struct Network {
  std::string ca_bundle;  ///< A PEM file; empty for the system's CA certificates.
  // As in the environment variables of these names, but "" is no proxy.
  std::string http_proxy;
  std::string https_proxy;
  std::string no_proxy;
};

struct HostAndPort {
  std::string name;  ///< In lower case, and without the brackets of an IPv6 address.
  uint16_t port = 0;
};

/// Unset unless `text` is "host[:port]". What is not may be part of a password, so it is not shown.
std::optional<HostAndPort> parse_host(std::string_view text, uint16_t default_port);

/// Where the connection for one URL goes.
struct Route {
  HostAndPort first_hop;
  std::string proxy;  ///< "scheme://host:port", or empty for none.
  // Percent-encoded, as in a URL.
  std::string proxy_user;
  std::string proxy_password;
};

/// Throws kUsage if the URL, or the proxy that it needs, names no host.
Route find_route(std::string_view url, const Network& network);

/// Whether `no_proxy` has "*", the host, a domain or a network that it is in, or "host:port".
bool is_exempt(const HostAndPort& host, std::string_view no_proxy);

/// Whether libcurl knows the address of `host` without a look-up.
bool is_address(const std::string& host);

}  // namespace headrace::http
