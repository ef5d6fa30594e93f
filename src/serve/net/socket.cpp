#include "serve/net/socket.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

namespace headrace::serve {
namespace {

/// TLS records hold 16 KiB, and a system call for each would cost more than encrypting it.
constexpr size_t kTlsBatchBytes = 256 * kKiB;
/// Room for a batch with its records' framing, after the head of a response.
constexpr size_t kTlsBufferBytes = kTlsBatchBytes + 16 * kKiB;

[[noreturn]] void fail_tls(const std::string& path, std::string_view expected) {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  if (access(path.c_str(), R_OK) != 0) fail_errno(path, "open");
  fail(ErrorKind::kUsage, "{}: expected {}, as PEM ({})", path, expected,
       reason != nullptr ? reason : "unreadable");
}

}  // namespace

std::shared_ptr<SSL_CTX> load_tls_identity(const std::string& certificate, const std::string& key) {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  // Without this, an encrypted key would prompt on the terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) != 1) {
    fail_tls(certificate, "a certificate");
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    fail_tls(key, "the certificate's private key, unencrypted");
  }
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256");
  SSL_CTX_set_read_ahead(context.get(), 1);
  SSL_CTX_set_default_read_buffer_len(context.get(), kTlsBatchBytes);
  return context;
}

Socket::Socket(int descriptor, SSL_CTX* tls) : descriptor_(descriptor) {
  if (tls == nullptr) return;
  tls_ = SSL_new(tls);
  BIO* buffer = BIO_new(BIO_f_buffer());
  BIO_set_write_buffer_size(buffer, kTlsBufferBytes);
  SSL_set_bio(tls_, BIO_new_socket(descriptor, BIO_NOCLOSE),
              BIO_push(buffer, BIO_new_socket(descriptor, BIO_NOCLOSE)));
  SSL_set_accept_state(tls_);
}

Socket::~Socket() { SSL_free(tls_); }

size_t Socket::check(ssize_t result, Obstacle if_busy) {
  if (result > 0) return result;
  obstacle_ = result < 0 && (errno == EAGAIN || errno == EINTR) ? if_busy : Obstacle::kClosed;
  return 0;
}

size_t Socket::check_tls(int result) {
  if (result > 0) return result;
  const int cause = SSL_get_error(tls_, result);
  ERR_clear_error();
  obstacle_ = cause == SSL_ERROR_WANT_READ    ? Obstacle::kNeedsInput
              : cause == SSL_ERROR_WANT_WRITE ? Obstacle::kNeedsRoom
                                              : Obstacle::kClosed;
  return 0;
}

size_t Socket::read(std::span<char> buffer) {
  if (tls_ == nullptr) {
    return check(recv(descriptor_, buffer.data(), buffer.size(), 0), Obstacle::kNeedsInput);
  }
  size_t total = 0;
  while (const size_t count = check_tls(
             SSL_read(tls_, buffer.data() + total, static_cast<int>(buffer.size() - total)))) {
    total += count;
    if (total == buffer.size() || !holds_input()) break;
  }
  return total;
}

size_t Socket::write(std::string_view bytes, bool more) {
  if (tls_ == nullptr) {
    return check(send(descriptor_, bytes.data(), bytes.size(), more ? MSG_MORE : 0),
                 Obstacle::kNeedsRoom);
  }
  // The buffer always has room for the batch, so SSL_write is never left half done.
  const size_t length = std::min(bytes.size(), kTlsBatchBytes);
  if (!make_room(length)) return 0;
  return check_tls(SSL_write(tls_, bytes.data(), static_cast<int>(length)));
}

size_t Socket::write_file(int file, uint64_t offset, size_t length) {
  auto position = static_cast<off_t>(offset);
  if (tls_ == nullptr) {
    return check(sendfile(descriptor_, file, &position, length), Obstacle::kNeedsRoom);
  }
  thread_local std::vector<char> batch(kTlsBatchBytes);
  length = std::min(length, batch.size());
  if (!make_room(length)) return 0;
  const size_t count = check(pread(file, batch.data(), length, position), Obstacle::kClosed);
  return count == 0 ? 0 : write({batch.data(), count}, false);
}

bool Socket::make_room(size_t length) {
  return BIO_wpending(SSL_get_wbio(tls_)) + length <= kTlsBatchBytes + 4 * kKiB || flush();
}

bool Socket::flush() {
  return tls_ == nullptr || check(BIO_flush(SSL_get_wbio(tls_)), Obstacle::kNeedsRoom) > 0;
}

bool Socket::holds_input() const { return tls_ != nullptr && SSL_has_pending(tls_) == 1; }

void Socket::reset_on_close() const {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(descriptor_, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace headrace::serve
