#include "tensor/formats/pickle_text.h"

#include <charconv>

namespace headrace {
namespace {

/// Takes exactly `count` hexadecimal digits off the start of `rest`.
std::optional<uint32_t> take_hex_digits(std::string_view& rest, size_t count) {
  if (rest.size() < count) return std::nullopt;
  uint32_t value = 0;
  const char* end = rest.begin() + count;
  if (std::from_chars(rest.begin(), end, value, 16).ptr != end) return std::nullopt;
  rest.remove_prefix(count);
  return value;
}

char take_character(std::string_view& rest) {
  const char first = rest.front();
  rest.remove_prefix(1);
  return first;
}

}  // namespace

void append_utf8(std::string& text, uint32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  int trailing = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80 >> trailing | code_point >> 6 * trailing);
  while (trailing-- > 0) text += static_cast<char>(0x80 | (code_point >> 6 * trailing & 0x3f));
}

std::optional<std::string> decode_unicode_line(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    std::optional<uint32_t> code_point = static_cast<uint8_t>(take_character(line));
    if (code_point == '\\' && (line.starts_with('u') || line.starts_with('U'))) {
      const size_t digits = take_character(line) == 'u' ? 4 : 8;
      code_point = take_hex_digits(line, digits);
    }
    if (!code_point || *code_point > 0x10ffff) return std::nullopt;
    append_utf8(text, *code_point);
  }
  return text;
}

std::optional<std::string> decode_string_literal(std::string_view line) {
  if (line.size() < 2 || line.front() != line.back() || (line[0] != '\'' && line[0] != '"')) {
    return std::nullopt;
  }
  constexpr std::string_view kEscapes = "\\'\"nrt";
  constexpr std::string_view kEscaped = "\\'\"\n\r\t";
  std::string bytes;
  for (line = line.substr(1, line.size() - 2); !line.empty();) {
    const char next = take_character(line);
    if (next != '\\') {
      bytes += next;
      continue;
    }
    const char escape = line.empty() ? '\0' : take_character(line);
    if (const size_t known = kEscapes.find(escape); known != std::string_view::npos) {
      bytes += kEscaped[known];
    } else if (const auto byte = escape == 'x' ? take_hex_digits(line, 2) : std::nullopt) {
      bytes += static_cast<char>(*byte);
    } else {
      return std::nullopt;
    }
  }
  return bytes;
}

std::optional<std::string> decode_long_decimal(std::string_view line) {
  const bool negative = line.starts_with('-');
  line.remove_prefix(negative ? 1 : 0);
  if (line.empty()) return std::nullopt;
  std::string bytes(line.size() / 2 + 1, '\0');
  for (const char digit : line) {
    if (digit < '0' || digit > '9') return std::nullopt;
    int carry = negative ? '0' - digit : digit - '0';
    for (char& byte : bytes) {
      carry += static_cast<uint8_t>(byte) * 10;
      byte = static_cast<char>(carry);
      carry >>= 8;
    }
  }
  return bytes;
}

}  // namespace headrace
