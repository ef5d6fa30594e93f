#pragma once

#include <array>
#include <exception>
#include <memory>
#include <string>

#include "store/http/message.h"
#include "store/http/route.h"

struct curl_slist;

namespace headrace::http {

class EventLoop;

/// Stores close theirs after about twenty.
inline constexpr long kIdleConnectionSeconds = 10;

/// Why a transfer ended without a whole reply.
struct TransportError {
  enum class Kind {
    kBroken,       ///< The connection failed on the way; the server may have acted.
    kUnreachable,  ///< No connection was made.
    kNoSuchHost,   ///< Nor could one be, says the name server.
    kFinal,        ///< Trying again cannot help, as with a bad certificate.
  };
  Kind kind;
  std::string message;
};

/// One attempt at one request: the only code that sets libcurl's options or takes its callbacks.
/// It belongs to the thread of its EventLoop.
class Transfer {
 public:
  class Listener {
   public:
    /// The status and headers are in; called just before the first byte of the body, or the end.
    virtual void on_head(Transfer& transfer) noexcept = 0;
    /// Returns how many bytes it took. Fewer than all pauses the transfer until `resume_receiving`.
    virtual size_t on_body(Transfer& transfer, Bytes bytes) noexcept = 0;
    /// The request cannot go on, as when its pulled body has thrown.
    virtual void on_exception(std::exception_ptr error) noexcept = 0;
    /// `error` is null after a whole reply.
    virtual void on_end(Transfer& transfer, const TransportError* error) noexcept = 0;

   protected:
    ~Listener() = default;
  };

  /// Sets up the libcurl handle `easy`.
  Transfer(EventLoop& loop, void* easy, Request request, const Network& network,
           Listener& listener);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  const Request& request() const { return request_; }
  /// The body is left to the listener.
  Reply& reply() { return reply_; }
  uint64_t bytes_sent() const { return bytes_sent_; }
  uint64_t bytes_received() const { return bytes_received_; }
  uint64_t body_size() const { return body_size_; }
  /// Whether the request's pulled body has nothing to give.
  bool waits_for_body() const { return sending_paused_; }
  /// Offers the listener the bytes that it left. Not from within the listener's calls.
  void resume_receiving();

  // For the EventLoop.
  void* easy() const { return easy_; }
  /// Hands the request to libcurl, as soon as the address is known.
  void start();
  /// From now on neither the listener nor the request's body is touched.
  void detach();
  void end(int curl_code);

 private:
  void set_connection_options(const Network& network);
  void set_request_options();
  /// Has the loop call `method`, unless the transfer has been detached by then.
  Wake later(void (Transfer::*method)());
  void start_or_end();
  void end_unresolved();
  void resume_sending();
  void announce_head();
  bool take_header(std::string_view line);
  size_t take_body(Bytes bytes);
  size_t fill(MutableBytes buffer);
  size_t pull(MutableBytes buffer);
  void update_pauses();

  EventLoop& loop_;
  void* easy_;
  Request request_;
  const Route route_;
  Listener* listener_;
  curl_slist* header_list_ = nullptr;
  curl_slist* address_list_ = nullptr;
  TransportError unresolved_{};
  Reply reply_;
  bool connected_ = false;
  bool head_announced_ = false;
  const uint64_t body_size_;
  std::unique_ptr<BodyReader> reader_;
  /// How a late Wake finds out that the transfer is gone.
  std::shared_ptr<Transfer*> self_;
  Wake wake_sender_;
  bool sending_paused_ = false;
  bool receiving_paused_ = false;
  /// After a pause libcurl offers a whole chunk again, of which the listener has taken this much.
  size_t taken_before_pause_ = 0;
  size_t piece_ = 0;
  size_t piece_offset_ = 0;
  uint64_t bytes_sent_ = 0;
  uint64_t bytes_received_ = 0;
  std::array<char, 256> error_text_{};
};

}  // namespace headrace::http
