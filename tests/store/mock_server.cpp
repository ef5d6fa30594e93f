#include "mock_server.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>

#include "base/error.h"
#include "base/text.h"

namespace headrace::test {
namespace {

bool receive_more(int connection, std::string& text) {
  std::array<char, 64 * kKiB> block{};
  const ssize_t count = recv(connection, block.data(), block.size(), 0);
  if (count > 0) text.append(block.data(), count);
  return count > 0;
}

std::optional<MockRequest> receive_request(int connection) {
  std::string text;
  while (text.find("\r\n\r\n") == std::string::npos) {
    if (!receive_more(connection, text)) return std::nullopt;
  }
  const size_t head_size = text.find("\r\n\r\n");
  const std::vector<std::string> lines = split(text.substr(0, head_size), '\n');
  MockRequest request{split(lines[0], ' ')[0], split(lines[0], ' ')[1]};
  for (const std::string_view line : std::span(lines).subspan(1)) {
    const size_t colon = line.find(':');
    request.message.headers.emplace_back(lowercase(line.substr(0, colon)),
                                         trim(line.substr(colon + 1)));
  }
  std::string& body = request.message.body;
  body = text.substr(head_size + 4);
  while (body.size() < http::parse_unsigned(request.header("content-length")).value_or(0)) {
    if (!receive_more(connection, body)) return std::nullopt;
  }
  return request;
}

}  // namespace

LoopbackSocket::LoopbackSocket() : socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(socket.get(), generic, size) != 0) fail_errno("loopback", "bind");
  getsockname(socket.get(), generic, &size);
  port = ntohs(address.sin_port);
}

MockServer::MockServer(std::function<std::string(const MockRequest&)> respond)
    : respond_(std::move(respond)) {
  listen(listener_.socket.get(), SOMAXCONN);
  acceptor_ = std::jthread([this] {
    std::vector<FileDescriptor> connections;
    std::vector<std::jthread> threads;
    while (FileDescriptor connection{
        accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
      threads.emplace_back([this, fd = connection.get()] {
        serve(fd);
        shutdown(fd, SHUT_WR);
      });
      connections.push_back(std::move(connection));
    }
    for (const FileDescriptor& connection : connections) shutdown(connection.get(), SHUT_RDWR);
  });
}

MockServer::~MockServer() { shutdown(listener_.socket.get(), SHUT_RDWR); }

std::string MockServer::url() const { return fmt::format("http://127.0.0.1:{}", listener_.port); }

std::vector<MockRequest> MockServer::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

void MockServer::serve(int connection) {
  std::optional<MockRequest> request = receive_request(connection);
  if (!request) return;
  std::string text;
  {
    const std::lock_guard lock(mutex_);
    request->index = requests_.size();
    requests_.push_back(*request);
    text = respond_(*request);
  }
  const bool hangs = text.ends_with(kHang);
  send(connection, text.data(), text.size() - (hangs ? kHang.size() : 0), MSG_NOSIGNAL);
  if (hangs) receive_more(connection, text);
}

std::string reply(int status, const http::Headers& headers, std::string_view body) {
  std::string text = fmt::format("HTTP/1.1 {} X\r\nconnection: close\r\n", status);
  for (const auto& [name, value] : headers) text += fmt::format("{}: {}\r\n", name, value);
  if (text.find("content-length") == std::string::npos) {
    text += fmt::format("content-length: {}\r\n", body.size());
  }
  return text.append("\r\n").append(body);
}

std::string reply_with_range(const MockRequest& request, std::string_view object,
                             http::Headers headers) {
  const std::string range = request.header("range");
  if (range.empty()) return reply(200, headers, object);
  const std::vector<std::string> bounds = split(range.substr(6), '-');
  const uint64_t first = *http::parse_unsigned(bounds[0]);
  if (first >= object.size()) return reply(416);
  const uint64_t last =
      std::min(http::parse_unsigned(bounds[1]).value_or(object.size()), object.size() - 1);
  headers.emplace_back("content-range", fmt::format("bytes {}-{}/{}", first, last, object.size()));
  return reply(206, headers, object.substr(first, last + 1 - first));
}

}  // namespace headrace::test
