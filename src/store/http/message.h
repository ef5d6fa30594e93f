#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "store/wake.h"

// HTTP messages as values, and pure functions over their parts.
namespace headrace::http {

/// Names are in lower case.
using Headers = std::vector<std::pair<std::string, std::string>>;
using Query = std::vector<std::pair<std::string, std::string>>;

/// One attempt's pass over a Body. It is made, called and destroyed on a transport thread, before
/// the request's outcome is delivered, and must not block.
class BodyReader {
 public:
  virtual ~BodyReader() = default;

  /// Copies the next bytes, those from `offset`, to the start of `into`, which is not empty and
  /// ends within the body. Returns their number. Zero pauses the attempt, which does not ask again,
  /// and does not time out, until `wake` is called. An exception fails the request for good.
  virtual size_t fill(uint64_t offset, MutableBytes into, const Wake& wake) = 0;
};

/// A request's body that is pulled as the socket drains. Each retry and each hedge opens a reader
/// of its own and starts from 0, so two may be open at once.
class Body {
 public:
  virtual ~Body() = default;

  virtual uint64_t size() const = 0;
  virtual std::unique_ptr<BodyReader> open() = 0;
};

struct Request {
  std::string method = "GET";
  std::string url;
  Headers headers;
  std::vector<Bytes> body;  ///< Borrowed pieces, sent one after another.
  /// `authorization` is dropped on the way to another host; other headers are not.
  bool follow_redirects = false;
  std::shared_ptr<Body> pulled_body;  ///< If set, it is sent in place of `body`.

  uint64_t body_size() const;
  bool is_read() const { return method == "GET" || method == "HEAD"; }
};

struct Reply {
  int status = 0;
  Headers headers;
  std::string body;

  /// Empty if absent.
  std::string_view header(std::string_view name) const;
};

/// Writes every byte but letters, digits, "-._~" and those of `keep` as %XX.
std::string percent_encode(std::string_view text, std::string_view keep = "");
/// A '%' that no two hexadecimal digits follow stands for itself.
std::string percent_decode(std::string_view text);
/// "?a=1&b=2", encoded and sorted, as SigV4 wants it; empty for no parameters.
std::string query_string(Query query);

/// Appends a parameter to a URL that may have some already.
void add_parameter(std::string& url, std::string_view name, std::string_view value);

/// Views into "scheme://user@host/path?query#fragment".
struct UrlParts {
  std::string_view scheme;
  std::string_view user;   ///< With any password; a secret.
  std::string_view host;   ///< With any port.
  std::string_view path;   ///< Empty, or starts with '/'.
  std::string_view query;  ///< Without the '?'; may be a secret.

  /// "scheme://host", in lower case.
  std::string origin() const;
};
UrlParts split_url(std::string_view url);

/// The absolute form of a Location or Link that came in the reply to `base`.
std::string resolve_reference(const std::string& base, const std::string& reference);

/// The request that follows `reply`, if that redirects and `request` may follow. Throws
/// kInvalidData for a target that is no http(s) URL.
std::optional<Request> redirected(const Request& request, const Reply& reply);

/// Decimal digits and nothing else.
std::optional<uint64_t> parse_unsigned(std::string_view text);

struct ContentRange {
  uint64_t begin = 0;
  uint64_t end = 0;  ///< Exclusive.
  uint64_t object_size = 0;
};
/// Unset unless `text` is "bytes FIRST-LAST/SIZE" with FIRST <= LAST < SIZE.
std::optional<ContentRange> parse_content_range(std::string_view text);

/// The target of rel="next" in a Link header; empty if there is none.
std::string parse_next_link(std::string_view header);

}  // namespace headrace::http
