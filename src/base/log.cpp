#include "base/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <tuple>

#include "base/text.h"

namespace headrace {
namespace {

constexpr std::array<std::string_view, 3> kLevelNames{"debug", "info", "warning"};

void log_to_standard_error(LogLevel level, const std::string& line) {
  const std::string text =
      fmt::format("headrace: {}: {}\n", kLevelNames.at(static_cast<size_t>(level)), line);
  std::ignore = write(STDERR_FILENO, text.data(), text.size());
}

LogLevel log_level_from_environment() {
  const std::string name =
      lowercase(trim(environment_variable("HEADRACE_LOG").value_or("warning")));
  const auto* found = std::ranges::find(kLevelNames, name);
  if (found == kLevelNames.end()) {
    log_to_standard_error(
        LogLevel::kWarning,
        fmt::format("HEADRACE_LOG is '{}'; use debug, info or warning", printable(name)));
    return LogLevel::kWarning;
  }
  return static_cast<LogLevel>(found - kLevelNames.begin());
}

std::atomic<LogSink> log_sink = log_to_standard_error;
std::atomic<LogLevel> lowest_logged = log_level_from_environment();

}  // namespace

void set_log_level(LogLevel level) { lowest_logged = level; }

bool is_logged(LogLevel level) { return level >= lowest_logged.load(std::memory_order_relaxed); }

void set_log_sink(LogSink sink) { log_sink = sink; }

void log_line(LogLevel level, std::string_view line) {
  if (is_logged(level)) log_sink.load()(level, printable(line));
}

}  // namespace headrace
