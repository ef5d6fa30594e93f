#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/request_log.h"
#include "serve/profile.h"
#include "serve/protocol/call.h"
#include "serve/server.h"

namespace headrace::serve {

/// A Meter that several threads add to.
struct LiveMeter {
  std::atomic<uint64_t> bytes_sent = 0;
  std::atomic<uint64_t> bytes_received = 0;
  std::atomic<uint64_t> requests = 0;
  std::atomic<uint64_t> write_requests = 0;
  RequestLog log;

  Meter read() const { return {bytes_sent, bytes_received, requests, write_requests}; }
};

/// What all connections share. Thread-safe.
struct Service {
  explicit Service(const ServerOptions& options);

  /// A stream that depends on the seed, on what is asked and on how often it was asked before, but
  /// not on how the requests of several connections interleave.
  Random dice_for(const Request& request);

  const Profile& profile;
  const FaultSpec faults;
  RateLimiter limiter;
  Storage storage;
  std::vector<std::atomic<uint32_t>> times_asked;  ///< By a hash of the request.
};

/// A response, and how the profile and the faults say to send it.
struct Delivery {
  Response response;
  Fault fault;
  double first_byte_seconds = 0;
  bool has_body = true;
};

/// One request, from its head to its response, apart from any socket. Whatever goes wrong becomes
/// an error reply, given once the whole body has been read.
class Exchange {
 public:
  Exchange(Service& service, LiveMeter& meter, Request request);
  Exchange(const Exchange&) = delete;

  void receive(std::string_view bytes);
  void add_trailer(std::string name, std::string value);
  Delivery respond();

 private:
  template <typename Step>
  void attempt(Step step);
  void admit(Service& service);
  void refuse_by_fault() const;

  LiveMeter& meter_;
  Call call_;
  Route route_;
  Receiver receiver_;
  uint64_t received_ = 0;
  double first_byte_seconds_ = 0;
  std::optional<Response> response_;  ///< Once set, the rest of the body is dropped.
};

}  // namespace headrace::serve
