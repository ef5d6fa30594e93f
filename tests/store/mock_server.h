#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/file.h"
#include "store/http/message.h"

namespace headrace::test {

/// A socket bound to a free port of loopback.
struct LoopbackSocket {
  LoopbackSocket();
  FileDescriptor socket;
  int port = 0;
};

struct MockRequest {
  std::string method;
  std::string target;
  http::Reply message;  ///< The headers and body.
  size_t index = 0;     ///< How many came before it.

  std::string header(std::string_view name) const { return std::string(message.header(name)); }
};

/// A web server on loopback whose replies a test writes byte for byte. Each connection takes one
/// request.
class MockServer {
 public:
  /// As the end of a reply, keeps the connection open and silent until the client leaves.
  static constexpr std::string_view kHang = "<hang>";

  /// `respond` is called for one request at a time.
  explicit MockServer(std::function<std::string(const MockRequest&)> respond);
  ~MockServer();

  std::string url() const;
  std::vector<MockRequest> requests() const;

 private:
  void serve(int connection);

  const std::function<std::string(const MockRequest&)> respond_;
  LoopbackSocket listener_;
  mutable std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::jthread acceptor_;
};

/// A whole reply. It states the body's length, unless `headers` do.
std::string reply(int status, const http::Headers& headers = {}, std::string_view body = "");
/// The reply of a server that honours Range.
std::string reply_with_range(const MockRequest& request, std::string_view object,
                             http::Headers headers = {{"etag", "\"v1\""}});

}  // namespace headrace::test
