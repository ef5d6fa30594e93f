#include "bench/support/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/parallel.h"
#include "base/text.h"

namespace headrace::bench {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr std::string_view kWrapOff = "\x1b[?7l";
constexpr std::string_view kWrapOn = "\x1b[?7h";
constexpr uint64_t kBarWidth = 24;
constexpr double kRedrawSeconds = 0.1;

}  // namespace

Progress::Progress()
    : terminal_(isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb") {}

void Progress::begin(std::string_view phase, uint64_t total) {
  const std::scoped_lock lock(mutex_);
  phase_ = printable(phase);
  detail_.clear();
  done_ = 0;
  total_ = total;
  if (!terminal_) fmt::print(stderr, "{}\n", phase_);
  draw();
}

void Progress::advance(uint64_t steps) {
  const std::scoped_lock lock(mutex_);
  done_ = std::min(done_ + steps, total_);
  if (monotonic_seconds() - last_drawn_ > kRedrawSeconds) draw();
}

void Progress::detail(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  detail_ = printable(text);
  draw();
}

void Progress::say(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  fmt::print(stderr, "{}{}\n", terminal_ ? kEraseLine : "", printable(line));
  draw();
}

void Progress::clear() {
  const std::scoped_lock lock(mutex_);
  if (terminal_ && !phase_.empty()) fmt::print(stderr, "{}", kEraseLine);
  phase_.clear();
}

void Progress::draw() {
  if (!terminal_ || phase_.empty()) return;
  last_drawn_ = monotonic_seconds();
  std::string bar;
  if (total_ > 0) {
    const uint64_t filled = kBarWidth * done_ / total_;
    bar = fmt::format("[{}{}] {:3}%  ", std::string(filled, '#'),
                      std::string(kBarWidth - filled, '.'), 100 * done_ / total_);
  }
  fmt::print(stderr, "{}{}{}{}  {}{}", kEraseLine, kWrapOff, bar, phase_, detail_, kWrapOn);
}

}  // namespace headrace::bench
