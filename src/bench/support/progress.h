#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace headrace::bench {

/// Tells the user what is going on, on standard error: a bar on a terminal, elsewhere one line for
/// each phase. Thread-safe.
class Progress {
 public:
  Progress();
  ~Progress() { clear(); }

  /// Starts a phase of `total` steps, or of unknown length if 0.
  void begin(std::string_view phase, uint64_t total = 0);
  void advance(uint64_t steps);
  /// Shown after the bar.
  void detail(std::string_view text);
  /// Prints a line that stays.
  void say(std::string_view line);
  /// Removes the bar.
  void clear();

 private:
  void draw();

  std::mutex mutex_;
  bool terminal_;
  std::string phase_;
  std::string detail_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  double last_drawn_ = 0;
};

}  // namespace headrace::bench
