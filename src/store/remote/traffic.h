#pragma once

#include <atomic>
#include <bitset>
#include <deque>
#include <functional>
#include <limits>
#include <mutex>

namespace headrace::remote {

/// What one process has learnt about one store: how many requests it will bear, and when a silent
/// request deserves a second attempt. Thread-safe. Times are arguments, in monotonic seconds.
class Traffic {
 public:
  /// Takes a slot for one attempt, if there is one and nobody is waiting.
  bool try_enter();
  /// Takes the next free slot and then calls `admit`, which must not block, perhaps at once.
  void enter_later(std::function<void()> admit);
  void leave();

  void on_success(double now);
  void on_bytes_moved(double now) { progressed_at_ = now; }
  /// When either of those was last called.
  double progressed_at() const { return progressed_at_; }
  /// The store asked to slow down, in reply to an attempt sent at `sent_at`.
  void on_throttled(double sent_at, double now);
  /// Whether to warn of retries now; true once in five minutes.
  bool take_warning(double now);

  /// The waits that are compared with those of other requests.
  enum class Wait { kFirstByte, kNextMegabyte };
  /// An attempt sent at `sent_at` got further after waiting for `seconds`.
  void on_progress(Wait wait, double seconds, double sent_at, double now);
  /// Whether to hedge an attempt that has waited for `seconds`, starting at `since`. A yes is paid
  /// for from a budget that successes refill.
  bool take_hedge(Wait wait, double seconds, double since, double now);
  /// The first attempt won after all, which makes further hedges dearer.
  void on_needless_hedge();

  /// A successful reply began after `seconds`, of which this process was ready for `ready_seconds`.
  void on_good_reply(double seconds, double ready_seconds);
  /// Whether some have begun within a millisecond, and few of the latest took long. A cache in
  /// front of a far store meets only the first.
  bool is_near() const { return near_; }

 private:
  /// A running mean and deviation, as TCP keeps for round trips.
  struct Estimate {
    double mean = 0;
    double deviation = 0;
    void add(double sample);
  };

  /// Events in the present window of time, or in the last one if that had more.
  struct RecentCount {
    double since = 0;
    int count = 0;
    int before = 0;
    int add(double now);
  };

  Estimate& estimate(Wait wait) { return wait == Wait::kFirstByte ? first_byte_ : next_megabyte_; }
  void admit_waiting(std::unique_lock<std::mutex>& lock);

  static constexpr double kHedgeBurst = 16;

  std::atomic<double> progressed_at_ = 0;
  std::atomic<bool> near_ = false;
  mutable std::mutex mutex_;
  int in_flight_ = 0;
  double limit_ = std::numeric_limits<double>::infinity();
  double lowered_at_ = 0;
  std::deque<std::function<void()>> waiting_;

  Estimate first_byte_;
  Estimate next_megabyte_;
  RecentCount overdue_;
  bool answered_ = false;
  bool answered_at_once_ = false;
  std::bitset<32> latest_were_slow_;
  size_t good_replies_ = 0;
  double warned_at_ = -std::numeric_limits<double>::infinity();
  double newest_answered_sent_at_ = 0;
  double last_activity_ = 0;
  double hedge_budget_ = kHedgeBurst / 2;
};

}  // namespace headrace::remote
