#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "store/http/message.h"

namespace headrace::serve {

struct Request {
  std::string method;
  std::string path;  ///< Still percent-encoded.
  http::Query query;
  http::Headers headers;
  std::optional<uint64_t> body_size;  ///< Without any framing; unset if the client did not say.

  /// Splits and decodes the target of a request line.
  void set_target(std::string_view target);
  bool has(std::string_view parameter_name) const;

  // Empty, or unset, if absent.
  std::string_view header(std::string_view name) const;
  std::string_view parameter(std::string_view name) const;
  /// Refuses a parameter that is not a whole number.
  std::optional<uint64_t> number(std::string_view name) const;
};

struct Response {
  int status = 200;
  http::Headers headers;
  std::string text;
  /// If there is a file, this range of it is the body, in place of `text`.
  FileDescriptor file;
  uint64_t file_offset = 0;
  uint64_t file_length = 0;

  uint64_t body_size() const { return file ? file_length : text.size(); }
  /// The status line and the headers, with the blank line that ends them.
  std::string head() const;
};

/// "Sun, 06 Nov 1994 08:49:37 GMT".
std::string http_date(time_t time);
/// "1994-11-06T08:49:37.000Z".
std::string iso_date(const timespec& time);

}  // namespace headrace::serve
