#pragma once

#include <functional>
#include <string>
#include <thread>

#include "mock_server.h"

namespace headrace::test {

/// Stands between a client and a server on loopback, so that any store can have faults.
class Wiretap {
 public:
  enum Verdict : uint8_t {
    kPass,
    kLoseReply,  ///< The connection closes when the server begins its reply.
  };

  /// `on_sent` sees and may change each run of bytes from the client, on its connection's thread.
  Wiretap(int server_port, std::function<Verdict(std::string&)> on_sent);
  ~Wiretap();

  std::string url() const;

 private:
  void relay(int client, int server_port) const;

  const std::function<Verdict(std::string&)> on_sent_;
  LoopbackSocket listener_;
  std::jthread acceptor_;
};

}  // namespace headrace::test
