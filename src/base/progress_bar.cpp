#include "base/progress_bar.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>

#include "base/parallel.h"
#include "base/text.h"
#include "base/units.h"

namespace headrace {
namespace {

/// The process that shows a bar. A forked child does not inherit the thread that draws it.
std::atomic<pid_t> bar_owner = 0;

bool is_first_rank() {
  for (const char* name : {"RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "LOCAL_RANK"}) {
    if (const auto rank = environment_variable(name)) return *rank == "0";
  }
  return true;
}

std::string progress_line(const std::string& label, uint64_t done, uint64_t total, double seconds) {
  constexpr int kWidth = 20;
  const double share = static_cast<double>(done) / static_cast<double>(total);
  const auto filled = static_cast<int>(kWidth * share);
  return fmt::format("[{}{}] {:3}%  {} of {}  {}/s  {}", std::string(filled, '#'),
                     std::string(kWidth - filled, '.'), static_cast<int>(100 * share),
                     format_bytes(done), format_bytes(total), format_bytes(done / seconds), label);
}

/// False if `stop` came first.
bool wait_unless_stopped(double seconds, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                         [] { return false; });
  return !stop.stop_requested();
}

}  // namespace

ProgressBar::ProgressBar(std::optional<bool> shown, const std::string& label, uint64_t total_bytes,
                         std::function<uint64_t()> done_bytes) {
  const bool terminal = isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb";
  if (total_bytes == 0 || !shown.value_or(terminal && is_first_rank())) return;
  thread_ = start_thread([=, label = printable(label), done_bytes = std::move(done_bytes),
                          start = monotonic_seconds()](const std::stop_token& stop) {
    if (bar_owner.exchange(getpid()) == getpid()) return;
    const auto line = [&] {
      return progress_line(label, std::min(done_bytes(), total_bytes), total_bytes,
                           monotonic_seconds() - start);
    };
    const double interval = terminal ? 0.1 : 10;
    bool drawn = false;
    while (wait_unless_stopped(shown || drawn ? interval : 1, stop)) {
      // On a terminal: erase the line, and cut a long one rather than wrap it.
      std::fprintf(stderr, terminal ? "\r\x1b[K\x1b[?7l%s\x1b[?7h" : "%s\n", line().c_str());
      drawn = true;
    }
    if (drawn && terminal) std::fputs("\r\x1b[K", stderr);
    if (shown) std::fprintf(stderr, "%s\n", line().c_str());
    bar_owner = 0;
  });
}

}  // namespace headrace
