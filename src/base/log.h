#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace headrace {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning };

/// Takes each line, on any thread, and must not block.
using LogSink = void (*)(LogLevel level, const std::string& line);

/// Lines below `level` are dropped. At first $HEADRACE_LOG names it, or it is kWarning.
void set_log_level(LogLevel level);
bool is_logged(LogLevel level);
/// Replaces the default, which writes to standard error.
void set_log_sink(LogSink sink);

/// Control characters in `line` are escaped. It must hold no secret.
void log_line(LogLevel level, std::string_view line);

template <typename... Args>
void log_at(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (is_logged(level)) log_line(level, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace headrace
