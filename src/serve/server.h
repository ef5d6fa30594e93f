#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/request_log.h"

namespace headrace::serve {

struct ServerOptions {
  std::string directory;  ///< Its sub-folders are the buckets.
  int port = 0;           ///< Of the first listener; 0 picks a free one, as for all the others.
  int listeners = 1;      ///< Each has a port and a meter of its own, so clients count apart.
  std::string profile = "loopback";
  std::string faults;  ///< A fault spec; empty for none.
  /// Further buckets, read-only: name to folder. Symbolic links in a mounted folder are followed
  /// wherever they lead, while those in `directory` never lead out of it.
  std::map<std::string, std::string> mounts;
  /// PEM files. With both, every listener speaks HTTPS.
  std::string tls_certificate;
  std::string tls_key;
};

/// What one listener has served since the start.
struct Meter {
  uint64_t bytes_sent = 0;      ///< Bytes of objects, not headers, listings or errors.
  uint64_t bytes_received = 0;  ///< Bytes of objects and parts.
  uint64_t requests = 0;
  /// Those of `requests` that vendors bill at the higher rate: writes and listings.
  uint64_t write_requests = 0;
};

/// The built-in object store. It listens on loopback only, from construction to destruction, and
/// accepts any credentials.
class Server {
 public:
  explicit Server(const ServerOptions& options);
  ~Server();

  std::vector<int> ports() const;
  /// One for each listener. Whatever a client has received is already counted.
  std::vector<Meter> meters() const;
  /// Records nothing until it is started. Whatever a client has received is already in it.
  RequestLog& request_log(int listener) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Throws kUsage, as the Server would, for an unknown profile or a bad fault spec.
void check_options(const ServerOptions& options);

}  // namespace headrace::serve
