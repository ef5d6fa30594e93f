#include "store/http/transfer.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "base/version.h"
#include "store/http/event_loop.h"
#include "store/http/resolver.h"
#include "store/http/sockets.h"

namespace headrace::http {
namespace {

/// For each request; loads count on it in their budget of memory.
constexpr long kBufferBytes = 128 * kKiB;
constexpr long kConnectSeconds = 8;
constexpr size_t kMaxHeaders = 256;

std::string cannot_reach(const Request& request, const Route& route, std::string_view cause) {
  return fmt::format("cannot reach {}{} ({}); check the endpoint, the network and any proxy",
                     split_url(request.url).origin(),
                     route.proxy.empty() ? "" : " through the proxy " + route.proxy, cause);
}

TransportError classify(CURLcode code, const Request& request, const Route& route,
                        std::string_view detail, bool connected) {
  using Kind = TransportError::Kind;
  const std::string origin = split_url(request.url).origin();
  const std::string cause = printable(detail.empty() ? curl_easy_strerror(code) : detail);
  // OpenSSL's words for a reply that is no TLS record.
  if (code == CURLE_SSL_CONNECT_ERROR &&
      (cause.find("wrong version number") != std::string::npos ||
       cause.find("packet length too long") != std::string::npos)) {
    return {Kind::kFinal,
            fmt::format("{}{} does not speak TLS; if that is intended, begin its URL with http://",
                        origin, route.proxy.empty() ? "" : " or the proxy " + route.proxy)};
  }
  switch (code) {
    case CURLE_SSL_CACERT_BADFILE:
      return {Kind::kFinal, fmt::format("cannot read the CA certificates ({}); ca_bundle, or the "
                                        "variable that stands for it, must name a PEM file",
                                        cause)};
    case CURLE_PEER_FAILED_VERIFICATION:
      return {Kind::kFinal,
              fmt::format("cannot verify the certificate of {} ({}); for a private CA, name "
                          "its file in the storage option ca_bundle",
                          origin, cause)};
    case CURLE_URL_MALFORMAT:
      return {Kind::kFinal,
              fmt::format("cannot use {} ({}); check the URL", origin, curl_easy_strerror(code))};
    case CURLE_SEND_FAIL_REWIND:
    case CURLE_ABORTED_BY_CALLBACK:
      return {Kind::kBroken, fmt::format("{} closed the connection without a reply", origin)};
    default:
      if (connected) {
        return {Kind::kBroken, fmt::format("the connection to {} broke ({})", origin, cause)};
      }
      return {Kind::kUnreachable, cannot_reach(request, route, cause)};
  }
}

/// A wheel's own libcurl knows only where the system that built it keeps its CA certificates. The
/// other paths are those of Debian, Red Hat, SUSE and Alpine.
const char* find_system_ca_bundle() {
  for (const char* path :
       {curl_version_info(CURLVERSION_NOW)->cainfo, "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (path != nullptr && access(path, R_OK) == 0) return path;
  }
  return nullptr;
}

curl_socket_t open_socket(void* /*user*/, curlsocktype /*purpose*/, curl_sockaddr* address) {
  return open_counted_socket(address->family, address->socktype, address->protocol);
}

int close_socket(void* /*user*/, curl_socket_t socket) { return close_counted_socket(socket); }

}  // namespace

Transfer::Transfer(EventLoop& loop, void* easy, Request request, const Network& network,
                   Listener& listener)
    : loop_(loop),
      easy_(easy),
      request_(std::move(request)),
      route_(find_route(request_.url, network)),
      listener_(&listener),
      body_size_(request_.body_size()) {
  if (request_.pulled_body) {
    reader_ = request_.pulled_body->open();
    wake_sender_ = later(&Transfer::resume_sending);
  }
  static_assert(sizeof error_text_ >= CURL_ERROR_SIZE);
  set_connection_options(network);
  set_request_options();

  curl_easy_setopt(easy_, CURLOPT_PRIVATE, this);
  curl_easy_setopt(easy_, CURLOPT_ERRORBUFFER, error_text_.data());
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA,
                                  CURLOPT_SEEKDATA, CURLOPT_PREREQDATA}) {
    curl_easy_setopt(easy_, option, this);
  }
  const curl_write_callback on_header = [](char* data, size_t, size_t size, void* self) {
    return static_cast<Transfer*>(self)->take_header({data, size}) ? size : 0;
  };
  const curl_write_callback on_body = [](char* data, size_t, size_t size, void* self) {
    return static_cast<Transfer*>(self)->take_body(bytes_of({data, size}));
  };
  const curl_read_callback on_room = [](char* data, size_t, size_t size, void* self) {
    return static_cast<Transfer*>(self)->fill(std::as_writable_bytes(std::span(data, size)));
  };
  // libcurl starts again when a reused connection turns out to be closed. Once some of the body has
  // left, that is for a new attempt to do.
  const curl_seek_callback on_rewind = [](void* pointer, curl_off_t offset, int origin) {
    Transfer& self = *static_cast<Transfer*>(pointer);
    if (self.bytes_sent_ > 0) return CURL_SEEKFUNC_FAIL;
    return offset == 0 && origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
  };
  // When a reused connection closes without a reply, libcurl sends the request again and tells
  // nobody. A writer must know, since the first one may have taken effect.
  const curl_prereq_callback on_connected = [](void* pointer, char*, char*, int, int) {
    Transfer& self = *static_cast<Transfer*>(pointer);
    const bool again = std::exchange(self.connected_, true);
    return again && !self.request_.is_read() ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
  };
  curl_easy_setopt(easy_, CURLOPT_PREREQFUNCTION, on_connected);
  curl_easy_setopt(easy_, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(easy_, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(easy_, CURLOPT_READFUNCTION, on_room);
  curl_easy_setopt(easy_, CURLOPT_SEEKFUNCTION, on_rewind);
}

Transfer::~Transfer() {
  curl_slist_free_all(header_list_);
  curl_slist_free_all(address_list_);
}

Wake Transfer::later(void (Transfer::*method)()) {
  if (!self_) self_ = std::make_shared<Transfer*>(this);
  return [loop = &loop_, weak = std::weak_ptr(self_), method] {
    loop->post([weak, method] {
      if (const std::shared_ptr<Transfer*> self = weak.lock()) std::invoke(method, *self);
    });
  };
}

void Transfer::start() {
  const auto& [host, port] = route_.first_hop;
  // libcurl has its own spelling of an international name, so it looks those up itself.
  if (!is_address(host) && percent_encode(host) == host) {
    const auto found = find_addresses(host, [this] { return later(&Transfer::start_or_end); });
    if (!found) return;
    if (found->list.empty()) {
      using Kind = TransportError::Kind;
      unresolved_ = {found->no_such_name ? Kind::kNoSuchHost : Kind::kUnreachable,
                     cannot_reach(request_, route_, found->error)};
      return later(&Transfer::end_unresolved)();
    }
    // The '+' lets the entry expire from libcurl's cache.
    address_list_ =
        curl_slist_append(nullptr, fmt::format("+{}:{}:{}", host, port, found->list).c_str());
    curl_easy_setopt(easy_, CURLOPT_RESOLVE, address_list_);
  }
  if (curl_multi_add_handle(loop_.multi_, easy_) != CURLM_OK) throw std::bad_alloc();
}

void Transfer::start_or_end() {
  try {
    start();
  } catch (...) {
    listener_->on_exception(std::current_exception());
  }
}

void Transfer::end_unresolved() { listener_->on_end(*this, &unresolved_); }

void Transfer::set_connection_options(const Network& network) {
  // HTTP/2 would put every request on one connection, and stores limit each connection's speed.
  curl_easy_setopt(easy_, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  curl_easy_setopt(easy_, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(easy_, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy_, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(easy_, CURLOPT_OPENSOCKETFUNCTION, open_socket);
  curl_easy_setopt(easy_, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
  curl_easy_setopt(easy_, CURLOPT_MAXAGE_CONN, kIdleConnectionSeconds);
  curl_easy_setopt(easy_, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  // A store's name stands for many servers.
  curl_easy_setopt(easy_, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
  curl_easy_setopt(easy_, CURLOPT_DNS_CACHE_TIMEOUT, 2L);
  // Left to itself, libcurl reads these from the environment while other threads may change it.
  curl_easy_setopt(easy_, CURLOPT_PROXY, route_.proxy.c_str());
  curl_easy_setopt(easy_, CURLOPT_NOPROXY, "");
  if (!route_.proxy_user.empty()) {
    curl_easy_setopt(easy_, CURLOPT_PROXYUSERNAME, route_.proxy_user.c_str());
    curl_easy_setopt(easy_, CURLOPT_PROXYPASSWORD, route_.proxy_password.c_str());
  }

  static const char* const system_bundle = find_system_ca_bundle();
  const char* bundle = network.ca_bundle.empty() ? system_bundle : network.ca_bundle.c_str();
  if (bundle == nullptr) return;
  curl_easy_setopt(easy_, CURLOPT_CAINFO, bundle);
  curl_easy_setopt(easy_, CURLOPT_PROXY_CAINFO, bundle);
  // With a folder of CA certificates as well as a file, libcurl parses the file for every
  // connection.
  curl_easy_setopt(easy_, CURLOPT_CAPATH, nullptr);
}

void Transfer::set_request_options() {
  curl_easy_setopt(easy_, CURLOPT_URL, request_.url.c_str());
  curl_easy_setopt(easy_, CURLOPT_PATH_AS_IS, 1L);
  const auto add_header = [this](const std::string& line) {
    header_list_ = curl_slist_append(header_list_, line.c_str());
  };
  if (request_.method == "HEAD") {
    curl_easy_setopt(easy_, CURLOPT_NOBODY, 1L);
  } else if (request_.method != "GET") {
    curl_easy_setopt(easy_, CURLOPT_CUSTOMREQUEST, request_.method.c_str());
  }
  if (request_.method == "PUT" || request_.method == "POST") {
    curl_easy_setopt(easy_, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(easy_, CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
    curl_easy_setopt(easy_, CURLOPT_INFILESIZE_LARGE, curl_off_t(body_size_));
    add_header("Expect:");
  }
  add_header(fmt::format("user-agent: headrace/{}", version()));
  for (const auto& [name, value] : request_.headers) {
    // Whatever a value holds, it cannot start another header.
    add_header(fmt::format("{}: {}", name, value.substr(0, value.find_first_of("\r\n"))));
  }
  curl_easy_setopt(easy_, CURLOPT_HTTPHEADER, header_list_);
}

bool Transfer::take_header(std::string_view line) {
  if (line.starts_with("HTTP/")) {
    reply_.headers.clear();  // Those of an interim reply.
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    reply_.headers.emplace_back(lowercase(line.substr(0, colon)), trim(line.substr(colon + 1)));
  }
  return listener_ != nullptr && reply_.headers.size() <= kMaxHeaders;
}

void Transfer::announce_head() {
  if (head_announced_ || listener_ == nullptr) return;
  head_announced_ = true;
  long status = 0;
  curl_easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &status);
  reply_.status = static_cast<int>(status);
  listener_->on_head(*this);
}

void Transfer::detach() {
  listener_ = nullptr;
  self_.reset();
  reader_.reset();
  request_.pulled_body.reset();
}

size_t Transfer::take_body(Bytes bytes) {
  announce_head();
  if (listener_ == nullptr) return 0;
  if (taken_before_pause_ < bytes.size()) {
    const size_t taken = listener_->on_body(*this, bytes.subspan(taken_before_pause_));
    bytes_received_ += taken;
    taken_before_pause_ += taken;
  }
  if (taken_before_pause_ < bytes.size()) {
    receiving_paused_ = true;
    return CURL_WRITEFUNC_PAUSE;
  }
  taken_before_pause_ -= bytes.size();
  return bytes.size();
}

void Transfer::resume_receiving() {
  if (std::exchange(receiving_paused_, false)) update_pauses();
}

void Transfer::resume_sending() {
  if (std::exchange(sending_paused_, false)) update_pauses();
}

void Transfer::update_pauses() {
  const CURLcode code = curl_easy_pause(
      easy_, (receiving_paused_ ? CURLPAUSE_RECV : 0) | (sending_paused_ ? CURLPAUSE_SEND : 0));
  if (code != CURLE_OK) end(code);
}

size_t Transfer::pull(MutableBytes buffer) {
  buffer = buffer.first(std::min<uint64_t>(buffer.size(), body_size_ - bytes_sent_));
  if (buffer.empty()) return 0;
  if (sending_paused_) return CURL_READFUNC_PAUSE;
  try {
    const size_t filled = reader_->fill(bytes_sent_, buffer, wake_sender_);
    bytes_sent_ += filled;
    sending_paused_ = filled == 0;
    return sending_paused_ ? CURL_READFUNC_PAUSE : filled;
  } catch (...) {
    listener_->on_exception(std::current_exception());
    return CURL_READFUNC_ABORT;
  }
}

size_t Transfer::fill(MutableBytes buffer) {
  if (listener_ == nullptr) return CURL_READFUNC_ABORT;
  if (reader_) return pull(buffer);
  size_t filled = 0;
  while (filled < buffer.size() && piece_ < request_.body.size()) {
    const Bytes rest = request_.body[piece_].subspan(piece_offset_);
    const size_t count = std::min(rest.size(), buffer.size() - filled);
    std::copy_n(rest.data(), count, buffer.data() + filled);
    filled += count;
    piece_offset_ += count;
    if (count == rest.size()) {
      ++piece_;
      piece_offset_ = 0;
    }
  }
  bytes_sent_ += filled;
  return filled;
}

void Transfer::end(int curl_code) {
  const auto code = static_cast<CURLcode>(curl_code);
  if (code == CURLE_OK) {
    announce_head();
    if (listener_ != nullptr) listener_->on_end(*this, nullptr);
  } else if (listener_ != nullptr) {
    TransportError error = classify(code, request_, route_, error_text_.data(), connected_);
    long proxy_status = 0;
    curl_easy_getinfo(easy_, CURLINFO_HTTP_CONNECTCODE, &proxy_status);
    if (proxy_status == 403 || proxy_status == 407) error.kind = TransportError::Kind::kFinal;
    listener_->on_end(*this, &error);
  }
}

}  // namespace headrace::http
