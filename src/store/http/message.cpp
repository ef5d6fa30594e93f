#include "store/http/message.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace headrace::http {
namespace {

bool is_unreserved(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
         c == '.' || c == '_' || c == '~';
}

/// Removes the first `separator` and all after it from `text`, and returns what came after it.
std::string_view cut_tail(std::string_view& text, char separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return {};
  const std::string_view tail = text.substr(at + 1);
  text = text.substr(0, at);
  return tail;
}

}  // namespace

uint64_t Request::body_size() const {
  if (pulled_body) return pulled_body->size();
  uint64_t size = 0;
  for (const Bytes piece : body) size += piece.size();
  return size;
}

std::string_view Reply::header(std::string_view name) const {
  for (const auto& [candidate, value] : headers) {
    if (candidate == name) return value;
  }
  return {};
}

std::string percent_encode(std::string_view text, std::string_view keep) {
  std::string encoded;
  encoded.reserve(text.size());
  for (const char c : text) {
    if (is_unreserved(c) || keep.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  if (text.empty()) return {};
  int size = 0;
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<size_t>(size)};
}

std::string query_string(Query query) {
  std::sort(query.begin(), query.end());
  std::string text;
  for (const auto& [name, value] : query) {
    text += fmt::format("{}{}={}", text.empty() ? '?' : '&', name, percent_encode(value));
  }
  return text;
}

void add_parameter(std::string& url, std::string_view name, std::string_view value) {
  url += fmt::format("{}{}={}", url.find('?') == std::string::npos ? '?' : '&', name,
                     percent_encode(value));
}

std::string UrlParts::origin() const { return lowercase(fmt::format("{}://{}", scheme, host)); }

UrlParts split_url(std::string_view url) {
  UrlParts parts;
  cut_tail(url, '#');
  parts.query = cut_tail(url, '?');
  if (const size_t end = url.find("://"); end != std::string_view::npos) {
    parts.scheme = url.substr(0, end);
    url.remove_prefix(end + 3);
  }
  parts.host = url.substr(0, url.find('/'));
  parts.path = url.substr(parts.host.size());
  if (const size_t at = parts.host.rfind('@'); at != std::string_view::npos) {
    parts.user = parts.host.substr(0, at);
    parts.host.remove_prefix(at + 1);
  }
  return parts;
}

std::string resolve_reference(const std::string& base, const std::string& reference) {
  // A signed URL must stay as it is, byte for byte.
  if (reference.starts_with("http://") || reference.starts_with("https://")) return reference;
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  if (curl_url_set(url.get(), CURLUPART_URL, base.c_str(), 0) != CURLUE_OK ||
      curl_url_set(url.get(), CURLUPART_URL, reference.c_str(), 0) != CURLUE_OK ||
      curl_url_get(url.get(), CURLUPART_URL, &text, 0) != CURLUE_OK) {
    fail(ErrorKind::kInvalidData, "{} pointed to something that is not a URL",
         split_url(base).origin());
  }
  return std::unique_ptr<char, decltype(&curl_free)>(text, curl_free).get();
}

std::optional<Request> redirected(const Request& request, const Reply& reply) {
  const std::string_view location = reply.header("location");
  if (!request.follow_redirects || reply.status / 100 != 3 || location.empty()) return std::nullopt;
  Request next = request;
  // Servers leave spaces and UTF-8 in it.
  next.url =
      resolve_reference(request.url, percent_encode(location, "!\"#$%&'()*+,/:;<=>?@[\\]^`{|}"));
  const std::string origin = split_url(next.url).origin();
  if (!origin.starts_with("http://") && !origin.starts_with("https://")) {
    fail(ErrorKind::kInvalidData, "{} redirects to something other than a web server",
         split_url(request.url).origin());
  }
  if (origin != split_url(request.url).origin()) {
    std::erase_if(next.headers, [](const auto& header) { return header.first == "authorization"; });
  }
  return next;
}

std::optional<uint64_t> parse_unsigned(std::string_view text) {
  uint64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<ContentRange> parse_content_range(std::string_view text) {
  if (!text.starts_with("bytes ")) return std::nullopt;
  text.remove_prefix(6);
  const auto size = parse_unsigned(cut_tail(text, '/'));
  const auto last = parse_unsigned(cut_tail(text, '-'));
  const auto first = parse_unsigned(text);
  if (!first || !last || !size || *first > *last || *last >= *size) return std::nullopt;
  return ContentRange{*first, *last + 1, *size};
}

std::string parse_next_link(std::string_view header) {
  std::string_view rest = cut_tail(header, '<');
  while (!rest.empty()) {
    std::string_view target = rest;
    std::string_view parameters = cut_tail(target, '>');
    rest = cut_tail(parameters, '<');
    if (parameters.find("rel=\"next\"") != std::string_view::npos) return std::string(target);
  }
  return {};
}

}  // namespace headrace::http
