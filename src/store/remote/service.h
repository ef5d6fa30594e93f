#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/checksum.h"
#include "base/error.h"
#include "base/per_process.h"
#include "store/http/transfer.h"
#include "store/remote/traffic.h"

namespace headrace::remote {

/// Why an attempt failed, and what to do about it.
struct Failure {
  enum class Next {
    kGiveUp,
    kRetry,         ///< Until the timeout has passed without progress.
    kRetryBriefly,  ///< Probably final, but cheap to confirm; or retry with new settings.
    kSlowDown,      ///< Retry, with fewer requests in flight.
  };

  Next next = Next::kGiveUp;
  ErrorKind kind = ErrorKind::kUnavailable;
  std::string message;  ///< The cause and the remedy, without the object's URL.
  double min_wait_seconds = 0;
  /// Whether that wait is for a quota that resets at a known time. It may outlast the timeout.
  bool waits_for_quota = false;
};

/// What the status and Retry-After mean on any server. `detail` is the server's own explanation.
Failure failure_from_status(const http::Request& request, const http::Reply& reply,
                            std::string_view detail);

struct ConnectionSettings {
  http::Network network;
  /// A request fails after this long without progress.
  double timeout_seconds = 60;
  /// Whether a slow request may be sent a second time.
  bool hedge = true;
};

/// What a request was authorized with, such as one set of credentials.
using Authorization = std::shared_ptr<const void>;

/// The part of a remote store that differs between protocols. The virtual methods run on transport
/// threads and must not block. A shared_ptr must own it, which its calls then share.
class Service : public std::enable_shared_from_this<Service> {
 public:
  explicit Service(ConnectionSettings settings) : settings_(std::move(settings)) {}
  virtual ~Service() = default;

  /// Never holds a secret.
  virtual std::string url(std::string_view key) const = 0;
  /// Makes a request ready to send, anew for each attempt. False means that something, such as a
  /// token, is still on its way; the request will be offered again.
  virtual bool authorize(http::Request& request, Authorization& authorization) = 0;
  /// Whether what `authorize` waits for fails by a deadline of its own, which replaces the call's.
  virtual bool authorize_has_deadline() const { return false; }
  /// Whether a server that has never answered is given time to come up. One of the many in a table
  /// of URLs is more likely gone.
  virtual bool may_be_restarting() const { return true; }
  /// Explains a reply that is not a success.
  virtual Failure diagnose(const http::Request& request, const Authorization& authorization,
                           const http::Reply& reply) = 0;
  /// A failure that will pass, such as throttling, where the reply's error code says so whatever
  /// its status. Asked first of every whole reply but an object's bytes, expected ones and 200
  /// included.
  virtual std::optional<Failure> passing_failure(const http::Request& /*request*/,
                                                 const http::Reply& /*reply*/) const {
    return std::nullopt;
  }
  /// What the store's operator calls this request; messages show it. Empty if the reply has none.
  virtual std::string request_id(const http::Reply& reply) const;

  /// The CRC of the whole object, if the headers of a read's reply state one.
  virtual std::optional<Checksum> stated_checksum(const http::Reply& /*reply*/) const {
    return std::nullopt;
  }
  /// The version of the object that a read's reply comes from; empty if it does not say.
  virtual std::string version_of(const http::Reply& reply) const = 0;
  /// Asks the server to refuse a read unless the object is `version`, where it can be trusted to.
  virtual void require_version(http::Request& /*request*/, const std::string& /*version*/) const {}

  const ConnectionSettings& settings() const { return settings_; }
  Traffic& traffic() const { return *traffic_; }

  /// Whether the last read of part of an object got only that part.
  bool honours_ranges() const { return honours_ranges_.load(std::memory_order_relaxed); }
  void set_honours_ranges(bool value) {
    if (value != honours_ranges()) honours_ranges_ = value;
  }

 private:
  const ConnectionSettings settings_;
  OwnedPerProcess<Traffic> traffic_;
  std::atomic<bool> honours_ranges_ = true;
};

/// An ETag without its quotes and without the mark of a weak one.
std::string bare_etag(std::string_view etag);

}  // namespace headrace::remote
