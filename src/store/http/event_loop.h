#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "store/http/transfer.h"

namespace headrace::http {

/// Starts libcurl and OpenSSL, which read the environment. The first request does it otherwise, so
/// call it only where other threads may change the environment by then.
void initialize_libraries();

/// A transport thread with its own connections. A process starts them as its load grows, up to one
/// for each core, and never stops them. Each has an equal share of the process's budget of
/// connections, and closes those that have been idle for ten seconds. Unless stated, methods are
/// for the loop's own thread.
class EventLoop {
 public:
  static constexpr double kTickSeconds = 0.01;

  /// Work that stays on one loop from start to end.
  class Job {
   public:
    virtual ~Job() = default;
    virtual void start(EventLoop& loop) noexcept = 0;
    /// Called every kTickSeconds at most, after all sockets that were ready have been served. So a
    /// count of ticks is a clock that slows down when this process is short of CPU.
    virtual void tick() noexcept = 0;
  };

  struct StopTransfer {
    EventLoop* loop;
    void operator()(Transfer* transfer) const;
  };
  /// Dropping it stops the transfer, which is safe even within its listener's calls.
  using RunningTransfer = std::unique_ptr<Transfer, StopTransfer>;

  /// Starts `job` on the least busy loop. For any thread.
  static void submit(std::shared_ptr<Job> job);

  /// It is to be one of `loops`.
  explicit EventLoop(int loops);
  ~EventLoop();

  /// Runs `task`, which must not throw, soon and outside any other call. For any thread.
  void post(std::function<void()> task);
  /// Forgets `job`. Only from a posted task.
  void remove(Job& job);

  /// Whether a transfer could start now, without passing one that waits.
  bool has_room() const { return running_ < max_connections_ && waiting_for_room_.empty(); }
  bool is_crowded() const { return !waiting_for_room_.empty(); }
  /// Calls `admit`, which must not throw and may `send`, once those before it have had their turn.
  void wait_for_room(std::function<void()> admit) { waiting_for_room_.push_back(std::move(admit)); }
  RunningTransfer send(Request request, const Network& network, Transfer::Listener& listener);

 private:
  friend class LoopPool;
  friend class Transfer;

  [[noreturn]] void run();
  void open_multi();
  void close_multi();
  void follow_budget();
  void tick_or_idle();
  int wait_milliseconds() const;
  void drive(int socket, int events);
  void reap_stopped();
  void run_posted();
  void watch(int socket, int what);

  const int loops_;
  FileDescriptor epoll_;
  FileDescriptor wake_;
  void* multi_ = nullptr;  ///< Holds the connections. Null while the loop is idle.
  int max_connections_ = 1;
  int running_ = 0;
  std::deque<std::function<void()>> waiting_for_room_;
  double busy_at_ = 0;
  std::optional<double> curl_deadline_;
  double next_tick_ = 0;
  std::unordered_map<Job*, std::shared_ptr<Job>> jobs_;
  std::vector<void*> idle_handles_;
  std::vector<std::unique_ptr<Transfer>> stopped_;
  std::atomic<int> load_ = 0;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
};

}  // namespace headrace::http
