#include "serve/message.h"

#include <algorithm>
#include <array>
#include <iterator>

#include "base/text.h"
#include "serve/refusal.h"

namespace headrace::serve {
namespace {

const std::string* find_value(const http::Headers& pairs, std::string_view name) {
  for (const auto& [key, value] : pairs) {
    if (key == name) return &value;
  }
  return nullptr;
}

std::string_view or_empty(const std::string* value) {
  return value != nullptr ? *value : std::string_view();
}

tm to_calendar(time_t time) {
  tm calendar{};
  gmtime_r(&time, &calendar);
  return calendar;
}

}  // namespace

void Request::set_target(std::string_view target) {
  // The AWS Common Runtime sends the whole URL, which RFC 9112 allows.
  if (target.starts_with("http://") || target.starts_with("https://")) {
    target.remove_prefix(
        std::min(target.find_first_of("/?", target.find("//") + 2), target.size()));
  }
  path = target.substr(0, target.find('?'));
  if (path.size() == target.size()) return;
  for (std::string& item : split(target.substr(path.size() + 1), '&')) {
    if (item.empty()) continue;
    std::replace(item.begin(), item.end(), '+', ' ');
    const size_t equals = item.find('=');
    query.emplace_back(
        http::percent_decode(item.substr(0, equals)),
        equals == std::string::npos ? "" : http::percent_decode(item.substr(equals + 1)));
  }
}

bool Request::has(std::string_view parameter_name) const {
  return find_value(query, parameter_name) != nullptr;
}

std::string_view Request::header(std::string_view name) const {
  return or_empty(find_value(headers, name));
}

std::string_view Request::parameter(std::string_view name) const {
  return or_empty(find_value(query, name));
}

std::optional<uint64_t> Request::number(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  if (const std::optional<uint64_t> value = http::parse_unsigned(parameter(name))) return value;
  throw Refusal(400, "InvalidArgument", "{} must be a whole number", name);
}

std::string Response::head() const {
  std::string head;
  head.reserve(512);
  head += fmt::format("HTTP/1.1 {} {}\r\nServer: headrace\r\nDate: {}\r\n", status,
                      status < 300 ? "OK" : "Not OK", http_date(time(nullptr)));
  if (status != 204 && status != 304) {
    head += fmt::format("Content-Length: {}\r\n", body_size());
  }
  for (const auto& [name, value] : headers) {
    head.append(name).append(": ").append(value).append("\r\n");
  }
  return head += "\r\n";
}

std::string http_date(time_t time) {
  const tm calendar = to_calendar(time);
  std::array<char, 64> text{};
  return {text.data(), strftime(text.data(), text.size(), "%a, %d %b %Y %T GMT", &calendar)};
}

std::string iso_date(const timespec& time) {
  const tm calendar = to_calendar(time.tv_sec);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", calendar.tm_year + int64_t{1900},
                     calendar.tm_mon + 1, calendar.tm_mday, calendar.tm_hour, calendar.tm_min,
                     calendar.tm_sec, time.tv_nsec / 1'000'000);
}

}  // namespace headrace::serve
