#pragma once

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/file.h"
#include "serve/server.h"
#include "support/temp_dir.h"

namespace headrace::test {

/// The text between the first `before` and the next `after`; empty if there is none.
inline std::string between(const std::string& text, const std::string& before,
                           const std::string& after) {
  const size_t found = text.find(before);
  if (found == std::string::npos) return "";
  const size_t begin = found + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

struct RawReply {
  int status = 0;  ///< 0 if no head came.
  std::string head;
  std::string body;
  bool whole = false;
  bool reset = false;

  std::string header(const std::string& name) const { return between(head, name + ": ", "\r\n"); }
  std::string element(const std::string& name) const {
    return between(body, '<' + name + '>', "<");
  }
};

/// Sends exactly the bytes that it is given, which no HTTP library would.
class RawClient {
 public:
  explicit RawClient(int port) : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    if (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      fail_errno("the server", "connect");
    }
  }

  /// `headers` ends in CRLF unless it is empty.
  static std::string format(const std::string& line, const std::string& headers = "",
                            const std::string& body = "") {
    return fmt::format("{} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{}\r\n{}", line,
                       body.size(), headers, body);
  }

  void send(std::string_view bytes) const {
    ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  RawReply receive() {
    RawReply reply;
    while (unread_.find("\r\n\r\n") == std::string::npos) {
      if (!read_more(reply)) return reply;
    }
    reply.head = take(unread_.find("\r\n\r\n") + 4);
    reply.status = std::stoi(between(reply.head, " ", " "));
    const size_t length = std::stoull('0' + reply.header("Content-Length"));
    while (unread_.size() < length && read_more(reply)) {
    }
    reply.body = take(length);
    reply.whole = reply.body.size() == length;
    return reply;
  }

 private:
  bool read_more(RawReply& reply) {
    std::array<char, 65536> block{};
    const ssize_t count = recv(socket_.get(), block.data(), block.size(), 0);
    reply.reset = count < 0 && errno == ECONNRESET;
    if (count > 0) unread_.append(block.data(), count);
    return count > 0;
  }

  std::string take(size_t length) {
    std::string taken = unread_.substr(0, length);
    unread_.erase(0, length);
    return taken;
  }

  FileDescriptor socket_;
  std::string unread_;
};

/// A server whose folder holds the empty bucket "b".
class Served {
 public:
  explicit Served(serve::ServerOptions options = {}) {
    options.directory = folder_ / "root";
    std::filesystem::create_directories(path(""));
    server_.emplace(options);
  }

  const serve::Server& server() const { return *server_; }
  std::string path(const std::string& key) const { return folder_ / ("root/b/" + key); }
  std::string outside(const std::string& name) const { return folder_ / name; }
  std::string stored(const std::string& key) const { return read_file(path(key), SIZE_MAX); }
  RawClient connect(int listener = 0) const { return RawClient(server_->ports().at(listener)); }

  RawReply ask(const std::string& line, const std::string& headers = "",
               const std::string& body = "", int listener = 0) const {
    RawClient client = connect(listener);
    client.send(RawClient::format(line, headers, body));
    return client.receive();
  }

 private:
  TempDir folder_;
  std::optional<serve::Server> server_;
};

}  // namespace headrace::test
