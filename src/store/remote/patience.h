#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "store/remote/service.h"

namespace headrace::remote {

/// How long one call goes on, and how long it waits after a failure. It is told of the time that
/// counts, which leaves out pauses, queues and waits for a quota.
class Patience {
 public:
  explicit Patience(double timeout_seconds) : timeout_seconds_(timeout_seconds) {}

  void on_time_passed(double seconds);
  /// An attempt has moved `fresh` more bytes, and `total` in all. Returns whether that is progress.
  bool on_bytes(uint64_t fresh, uint64_t total);
  /// Something has been gained that no failure takes back, so earlier failures no longer count.
  void on_gain();

  /// The seconds to wait before the next attempt, or unset to give up.
  std::optional<double> after(const Failure& failure);
  /// Whether `timeout_seconds` have passed without progress.
  bool has_run_out() const { return quiet_seconds_ >= timeout_seconds_; }
  /// Whether failures have gone on for long enough to tell the user.
  bool is_worth_a_warning() const;

  double timeout_seconds() const { return timeout_seconds_; }

 private:
  const double timeout_seconds_;
  /// Since bytes last moved.
  double quiet_seconds_ = 0;
  uint64_t bytes_since_quiet_ = 0;
  /// Since the last gain. Sending the same body again moves bytes, but gains nothing.
  double fruitless_seconds_ = 0;
  uint64_t most_bytes_in_an_attempt_ = 0;
  int failures_ = 0;
  int brief_failures_ = 0;
  double seconds_waited_for_quota_ = 0;
};

// Which servers have answered this process, whichever store asked. `host` is as in the URL.
void note_answer_from(std::string_view host);
bool has_ever_answered(std::string_view host);

}  // namespace headrace::remote
