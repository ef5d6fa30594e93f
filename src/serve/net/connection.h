#pragma once

#include <optional>
#include <string>

#include "serve/exchange.h"
#include "serve/net/request_reader.h"
#include "serve/net/socket.h"

namespace headrace::serve {

/// What a connection needs before it can go on.
struct Wait {
  enum Kind { kInput, kRoom, kTime, kTurn, kClosed };

  Kind kind;
  double seconds = 0;  ///< For kTime.
};

/// Reads requests from one client and sends the replies, at the profile's pace and with the faults
/// that strike them. It never blocks on the client or sleeps, so one thread can drive many.
class Connection {
 public:
  Connection(Service& service, LiveMeter& meter, int descriptor, SSL_CTX* tls);
  ~Connection();

  /// Does a bounded amount of work.
  Wait advance();

 private:
  // These return nothing if the next step can follow at once.
  std::optional<Wait> read();
  std::optional<Wait> send();
  std::optional<Wait> release_slice();
  std::optional<Wait> finish_reply();

  void begin_request(Request request);
  void parse(std::string_view bytes);
  void begin_reply(Delivery delivery);
  void charge(uint64_t bytes, double bytes_per_second);
  std::optional<Wait> wait_until_due(double slack) const;
  Wait blocked() const;
  void log_request();

  Service& service_;
  LiveMeter& meter_;
  Socket socket_;
  RequestReader reader_;
  std::optional<Exchange> exchange_;
  std::optional<RequestRecord> record_;
  bool keep_alive_ = true;
  double due_ = 0;  ///< When the bytes so far will have taken as long as they should.

  /// The reply being sent. Its body goes out in slices, each when it is due.
  struct Reply {
    Delivery delivery;
    std::string head;  ///< What remains to be sent of it.
    uint64_t sent = 0;
    uint64_t released = 0;
    uint64_t end = 0;
    std::optional<uint64_t> stall_at;
    std::optional<uint64_t> flip_at;
    char flipped = 0;  ///< What is sent there.
    double bytes_per_second = 0;
    uint64_t slice = 0;
    bool started = false;
  };
  std::optional<Reply> reply_;
};

}  // namespace headrace::serve
