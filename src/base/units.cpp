#include "base/units.h"

#include <array>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace headrace {
namespace {

using Units = std::initializer_list<std::pair<std::string_view, double>>;

/// A finite number followed by one of `units`, times that unit.
std::optional<double> parse_quantity(std::string_view text, Units units) {
  text = trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || !std::isfinite(value)) return std::nullopt;
  const std::string unit = lowercase(trim(text.substr(end - text.data())));
  for (const auto& [name, scale] : units) {
    if (name == unit) return value * scale;
  }
  return std::nullopt;
}

/// `text` without its thousands separators. One that is followed by other than three digits stays,
/// so that a decimal comma is refused and not misread.
std::string without_grouping(std::string_view text) {
  std::string digits;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool separator = i > 0 && (text[i] == ',' || text[i] == '_') &&
                           std::min(text.find_first_of(",_", i + 1), text.size()) == i + 4;
    if (!separator) digits += text[i];
  }
  return digits;
}

std::string three_digits(double value) {
  return fmt::format("{:.{}f}", value, value >= 99.95 ? 0 : (value >= 9.995 ? 1 : 2));
}

}  // namespace

uint64_t parse_bytes(std::string_view text) {
  // clang-format off
  const auto bytes = parse_quantity(text, {
      {"", 1}, {"b", 1}, {"kb", 1e3}, {"mb", 1e6}, {"gb", 1e9}, {"tb", 1e12},
      {"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40},
      {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}});
  // clang-format on
  if (!bytes || *bytes < 0 || *bytes >= 0x1p62) {
    fail(ErrorKind::kUsage, "'{}' is not a size; write it like 4096, 8MiB or 1.5GB", text);
  }
  return static_cast<uint64_t>(std::llround(*bytes));
}

double parse_seconds(std::string_view text) {
  const auto seconds = parse_quantity(
      text, {{"", 1}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}});
  if (!seconds || *seconds < 0 || *seconds > 1e9) {
    fail(ErrorKind::kUsage, "'{}' is not a duration; write it like 30ms, 1.5s or 2m", text);
  }
  return *seconds;
}

int64_t parse_integer(std::string_view text) {
  const std::string digits = without_grouping(trim(text));
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail(ErrorKind::kUsage, "'{}' is not a whole number", text);
  }
  return value;
}

double parse_number(std::string_view text) {
  const auto value = parse_quantity(text, {{"", 1}});
  if (!value) fail(ErrorKind::kUsage, "'{}' is not a number; write it like 2 or 0.25", text);
  return *value;
}

bool parse_bool(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  fail(ErrorKind::kUsage, "'{}' is neither true nor false", text);
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits{"B", "KB", "MB", "GB", "TB", "PB", "EB"};
  size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  if (unit == 0) return fmt::format("{:.0f} B", bytes);
  return fmt::format("{} {}", three_digits(bytes), kUnits[unit]);
}

std::string format_seconds(double seconds) {
  return seconds < 0.9995 ? three_digits(seconds * 1000) + " ms" : three_digits(seconds) + " s";
}

std::string format_count(uint64_t count) {
  std::string text = std::to_string(count);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

}  // namespace headrace
