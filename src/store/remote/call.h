#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "store/http/event_loop.h"
#include "store/remote/patience.h"
#include "store/remote/service.h"
#include "store/store.h"

namespace headrace::remote {

/// One request from start to outcome, over as many attempts as it takes: admission, back-off,
/// hedging, the deadline and cancellation are here and nowhere else. All of it runs on one
/// transport thread, and only one attempt at a time feeds the subclass.
class Call : public http::EventLoop::Job,
             public std::enable_shared_from_this<Call>,
             private http::Transfer::Listener {
 public:
  /// Every outcome arrives at `deliver`, on a transport thread unless none can be started.
  static void launch(const std::shared_ptr<Call>& call);

 protected:
  Call(Service& service, std::string key, IoContext io, double timeout_seconds);

  // An exception from any of these ends the call.

  /// What to send now; called for each attempt.
  virtual http::Request next_request() = 0;
  /// Whether a second attempt may run beside the first, and take over from it.
  virtual bool may_hedge() const = 0;
  /// Whether a reply is for the subclass. The others are failures, which the service explains.
  virtual bool wants(int status) const = 0;
  /// This reply takes over from any earlier one, unless it is refused with a Failure.
  virtual std::optional<Failure> on_reply(const http::Request& request,
                                          const http::Reply& reply) = 0;
  /// Returns how many bytes it took: all, unless it has called `pause`.
  virtual size_t on_data(Bytes bytes) = 0;
  /// The reply is whole. Without a Failure, the call has succeeded.
  virtual std::optional<Failure> on_reply_end(const http::Request& request) = 0;
  /// After that success, hands on what was held back. If it calls `pause`, it is called again.
  virtual void drain() {}
  /// Adds to the counters what has been received since the last time.
  virtual void flush_counters(IoCounters& /*counters*/) {}
  /// The last call; no attempt is running.
  virtual void deliver(std::exception_ptr error) noexcept = 0;

  /// Ends the call without waiting for the rest of the reply.
  void finish(std::exception_ptr error = nullptr);
  /// Takes no more of the reply, and stops the clocks, until `wake` is called.
  void pause();
  const Wake& wake() const { return wake_; }
  /// Says that something has been gained for good, so earlier failures no longer count.
  void forgive_failures() { patience_.on_gain(); }
  /// Whether an earlier attempt may have taken effect although it seemed to fail.
  bool may_have_repeated() const { return may_have_repeated_; }
  /// Throws an Error that names the object, the time taken and the store's id of the last request.
  [[noreturn]] void fail_with(ErrorKind kind, std::string_view message) const;

  Service& service() const { return *service_; }
  const std::string& key() const { return key_; }

 private:
  /// Waits are counted in the loop's ticks.
  struct Attempt {
    http::EventLoop::RunningTransfer transfer;
    Authorization authorization;
    double sent_at = 0;
    double answered_at = 0;
    int redirects = 0;
    bool answered = false;
    bool accepted = false;
    uint64_t bytes_seen = 0;  ///< Sent and received, as of the last tick.
    double idle_seconds = 0;
    uint64_t megabytes = 0;   ///< Whole ones received, as of the last tick.
    double wait_seconds = 0;  ///< For the first byte, then for the next megabyte.
    double wait_began_at = 0;

    Traffic::Wait wait() const {
      return answered ? Traffic::Wait::kNextMegabyte : Traffic::Wait::kFirstByte;
    }
  };

  enum class State {
    kQueued,  ///< For a slot.
    kWaitingForConnection,
    kBlocked,  ///< On something that the service is fetching.
    kRunning,
    kBackingOff,
    kYielded,   ///< It is paused, and has given up its connection to another call.
    kDraining,  ///< The reply has ended, but the subclass is paused.
    kFinished,
  };

  void start(http::EventLoop& loop) noexcept override;
  void tick() noexcept override;
  void on_head(http::Transfer& transfer) noexcept override;
  size_t on_body(http::Transfer& transfer, Bytes bytes) noexcept override;
  void on_exception(std::exception_ptr error) noexcept override { finish(std::move(error)); }
  void on_end(http::Transfer& transfer, const http::TransportError* error) noexcept override;

  template <typename Body>
  void guarded(Body&& body) noexcept;
  void request_slot();
  void use_slot();
  void release_slot();
  void resume();
  void drain_and_finish();
  bool is_paused() const;
  void send_first();
  bool send(Attempt& attempt);
  void start_attempt(Attempt& attempt, http::Request request, Authorization authorization);
  void wait_in_pause();
  void drop(Attempt& attempt);
  void watch(Attempt& attempt, double now);
  [[noreturn]] void time_out() const;
  Failure explain(const http::Transfer& transfer, const http::TransportError& error) const;
  void on_failure(Attempt& attempt, Failure failure);
  void back_off(const Failure& failure);
  Attempt& attempt_of(const http::Transfer& transfer);

  const std::shared_ptr<Service> service_;
  Traffic& traffic_;
  const std::string key_;
  const IoContext io_;
  const double started_at_;
  Patience patience_;
  http::EventLoop* loop_ = nullptr;

  State state_ = State::kQueued;
  bool has_slot_ = false;
  Wake wake_;
  bool paused_ = false;
  double paused_seconds_ = 0;
  Attempt first_;
  Attempt hedge_;
  double queued_at_ = 0;
  double resume_at_ = 0;
  int attempts_ = 0;
  bool may_have_repeated_ = false;
  std::optional<Failure> last_failure_;
  std::string request_id_;
};

}  // namespace headrace::remote
