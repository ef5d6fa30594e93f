#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace headrace::serve {

/// Ends one request with an error reply. `code` is S3's name for the error.
struct Refusal : std::runtime_error {
  template <typename... Args>
  Refusal(int status, const char* code, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)),
        status(status),
        code(code) {}

  int status;
  const char* code;
};

}  // namespace headrace::serve
