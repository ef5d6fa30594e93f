#include "image/sources/cells.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/error.h"

namespace headrace::image {
namespace {

template <typename T>
Cell parse_whole(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? Cell(value) : Cell();
}

template <typename T>
std::string encode_number(char type, T value) {
  return type + std::string(text_of(std::as_bytes(std::span(&value, 1))));
}

template <typename T>
T decode_number(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string encode_cell(const Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell)) return 't' + *text;
  if (const auto* integer = std::get_if<int64_t>(&cell)) return encode_number('i', *integer);
  if (const auto* real = std::get_if<double>(&cell)) return encode_number('f', *real);
  if (const auto* truth = std::get_if<bool>(&cell)) return *truth ? "y" : "n";
  if (const auto* blob = std::get_if<Blob>(&cell)) return 'b' + blob->bytes;
  if (const auto* json = std::get_if<Json>(&cell)) return 'j' + json->text;
  return "";
}

}  // namespace

Cell parse_cell_number(std::string_view text) {
  const bool has_sign = text.starts_with('-') || text.starts_with('+');
  const std::string_view digits = text.substr(has_sign ? 1 : 0);
  const auto is_digit = [&](size_t at) {
    return at < digits.size() && digits[at] >= '0' && digits[at] <= '9';
  };
  if (!is_digit(digits.starts_with('.') ? 1 : 0) || (digits[0] == '0' && is_digit(1))) return {};
  if (text[0] == '+') text = digits;
  const bool whole = digits.find_first_not_of("0123456789") == std::string_view::npos;
  return whole ? parse_whole<int64_t>(text) : parse_whole<double>(text);
}

std::string to_json(const Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell)) {
    return nlohmann::json(*text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  if (const auto* real = std::get_if<double>(&cell)) {
    if (std::isnan(*real)) return "NaN";
    if (std::isinf(*real)) return *real > 0 ? "Infinity" : "-Infinity";
    return nlohmann::json(*real).dump();
  }
  if (const auto* integer = std::get_if<int64_t>(&cell)) return std::to_string(*integer);
  if (const auto* truth = std::get_if<bool>(&cell)) return *truth ? "true" : "false";
  if (const auto* json = std::get_if<Json>(&cell)) return json->text;
  if (is_missing(cell)) return "null";
  fail(ErrorKind::kInvalidData, "a list or struct holds bytes; give them a column of their own");
}

Cell from_json(const nlohmann::json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_float()) return value.get<double>();
  if (value.is_null()) return {};
  const bool too_large = value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX;
  if (value.is_number() && !too_large) return value.get<int64_t>();
  return Json{value.dump()};
}

nlohmann::json parse_json(std::string_view text) {
  constexpr int kMaxDepth = 200;
  std::string strict;
  strict.reserve(text.size());
  int depth = 0;
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    length = 1;
    if (text[0] == '"') {
      while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
      length = std::min(length + 1, text.size());
    } else if (text[0] == '[' || text[0] == '{') {
      if (++depth > kMaxDepth) return nlohmann::json::value_t::discarded;
    } else if (text[0] == ']' || text[0] == '}') {
      --depth;
    } else if (text.starts_with("NaN") || text.starts_with("Infinity") ||
               text.starts_with("-Infinity")) {
      length = text.find_first_of("Ny", 1) + 1;
      strict += "null";
      continue;
    }
    strict += text.substr(0, length);
  }
  return nlohmann::json::parse(strict, nullptr, false);
}

void CellColumn::push_back(const Cell& cell) { encoded_.push_back(encode_cell(cell)); }

Cell CellColumn::operator[](size_t i) const {
  std::string value = encoded_[i];
  const char type = value[0];
  value.erase(0, 1);
  if (type == 't') return value;
  if (type == 'i') return decode_number<int64_t>(value);
  if (type == 'f') return decode_number<double>(value);
  if (type == 'y' || type == 'n') return type == 'y';
  if (type == 'b') return Blob{std::move(value)};
  if (type == 'j') return Json{std::move(value)};
  return {};
}

void CellColumn::infer_numbers() {
  const auto text = [this](size_t i) { return encoded_[i].erase(0, 1); };
  bool any = false;
  bool floats = false;
  for (size_t i = 0; i < encoded_.size(); ++i) {
    if (text(i).empty()) continue;
    const Cell number = parse_cell_number(text(i));
    if (is_missing(number)) return;
    any = true;
    floats |= std::holds_alternative<double>(number);
  }
  if (!any) return;
  CellColumn numbers;
  for (size_t i = 0; i < encoded_.size(); ++i) {
    const Cell number = parse_cell_number(text(i));
    const auto* integer = std::get_if<int64_t>(&number);
    numbers.push_back(floats && integer != nullptr ? Cell(static_cast<double>(*integer)) : number);
  }
  *this = std::move(numbers);
}

}  // namespace headrace::image
