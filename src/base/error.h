#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

namespace headrace {

/// The cases that a caller can act on. The message carries the rest.
enum class ErrorKind {
  kUsage,             ///< A bad argument, flag or setting.
  kInvalidData,       ///< A file that breaks its format, or is past a stated limit.
  kNotFound,          ///< A missing object, bucket or key.
  kPermissionDenied,  ///< The store refused the credentials or the request.
  kChanged,           ///< An object was replaced while in use, or exists where it must not.
  kUnavailable,       ///< A store, disk or peer process failed, and retrying did not help.
  kCancelled,         ///< The caller asked to stop.
};

/// Every failure that Headrace reports. A message names the object, the cause and the remedy, and
/// never holds a secret.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Throws "OBJECT: cannot ACTION: REASON" for the current `errno`.
[[noreturn]] void fail_errno(std::string_view object, std::string_view action);

inline void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error(ErrorKind::kCancelled, "interrupted");
}

/// Runs `body`, putting "CONTEXT: " before the message of any Error that it throws.
template <typename Body>
decltype(auto) with_context(std::string_view context, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", context, error.what());
  }
}

}  // namespace headrace
