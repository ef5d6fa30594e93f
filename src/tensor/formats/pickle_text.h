#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Protocols 0 and 1 write values as lines of text. Each function is unset for a malformed line.
namespace headrace {

void append_utf8(std::string& text, uint32_t code_point);

/// The UTF-8 of a line in Python's "raw-unicode-escape" encoding.
std::optional<std::string> decode_unicode_line(std::string_view line);

/// The bytes of a Python 2 string literal, quotes included.
std::optional<std::string> decode_string_literal(std::string_view line);

/// A decimal number as little-endian two's complement. Takes quadratic time.
std::optional<std::string> decode_long_decimal(std::string_view line);

}  // namespace headrace
