#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace headrace::serve {

/// Throws kUsage unless the PEM files hold a certificate and its key.
std::shared_ptr<SSL_CTX> load_tls_identity(const std::string& certificate, const std::string& key);

/// The server's end of a non-blocking connection, with or without TLS. It borrows the descriptor.
/// A transfer that returns zero or false made no progress, and `obstacle` says why.
class Socket {
 public:
  enum class Obstacle { kNeedsInput, kNeedsRoom, kClosed };

  /// `tls` may be null.
  Socket(int descriptor, SSL_CTX* tls);
  Socket(const Socket&) = delete;
  ~Socket();

  size_t read(std::span<char> buffer);
  /// `more` says that further bytes follow at once, and may share a packet.
  size_t write(std::string_view bytes, bool more);
  size_t write_file(int file, uint64_t offset, size_t length);
  /// Sends whatever the writes have accepted but still hold.
  bool flush();

  Obstacle obstacle() const { return obstacle_; }
  /// Whether `read` may succeed although the descriptor is not readable.
  bool holds_input() const;
  /// Makes closing the descriptor reset the connection.
  void reset_on_close() const;

 private:
  size_t check(ssize_t result, Obstacle if_busy);
  size_t check_tls(int result);
  bool make_room(size_t length);

  int descriptor_;
  SSL* tls_ = nullptr;
  Obstacle obstacle_ = Obstacle::kNeedsInput;
};

}  // namespace headrace::serve
