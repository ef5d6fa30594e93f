#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "serve/message.h"

namespace headrace::serve {

/// Parses the HTTP/1.1 requests of one connection, one at a time, from bytes in any portions.
/// Bodies are passed on as they arrive, without chunked or aws-chunked framing, and then
/// the names and values of the latter's trailers.
class RequestReader {
 public:
  RequestReader(std::function<void(Request)> on_head, std::function<void(std::string_view)> on_body,
                std::function<void(std::string, std::string)> on_trailer = {});
  ~RequestReader();

  /// Reads up to the end of the current request and keeps the rest. Returns whether the request is
  /// whole. Throws a Refusal for broken HTTP, after which the connection is of no use.
  bool feed(std::string_view bytes);
  /// Once a request is whole, turns to the next. False if the client wants no more.
  bool next_request();

 private:
  class Parser;

  std::function<void(Request)> on_head_;
  std::function<void(std::string_view)> on_body_;
  std::function<void(std::string, std::string)> on_trailer_;
  std::unique_ptr<Parser> parser_;
  std::string unread_;
};

}  // namespace headrace::serve
