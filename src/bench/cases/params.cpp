#include "bench/cases/params.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/support/json.h"

namespace headrace::bench {
namespace {

template <typename Number>
Number within_range(const Key& key, Number number) {
  if (number < static_cast<Number>(key.min) || number > static_cast<Number>(key.max)) {
    fail(ErrorKind::kUsage, "{} is out of range; use {} to {}", number, key.min, key.max);
  }
  return number;
}

std::string parse_choice(const Key& key, std::string_view text) {
  for (const std::string& choice : key.choices) {
    // A choice such as "FILE.py:NAME" stands for any function of the user's.
    if (choice.find(':') != std::string::npos && text.find(':') != std::string_view::npos) {
      return std::string(text);
    }
    if (normalize_key(choice) == normalize_key(text)) return choice;
  }
  fail(ErrorKind::kUsage, "unknown value '{}'; {}", text, suggestion(text, key.choices));
}

}  // namespace

ParamValue Key::parse(std::string_view text) const {
  text = trim(text);
  if (text.empty()) fail(ErrorKind::kUsage, "the value is empty; give one or leave the key out");
  switch (type) {
    case KeyType::kInteger:
      return within_range(*this, parse_integer(text));
    case KeyType::kNumber:
      return within_range(*this, parse_number(text));
    case KeyType::kPercent:
      return within_range(
          *this, parse_number(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0))));
    case KeyType::kBytes: {
      const auto bytes = static_cast<int64_t>(parse_bytes(text));
      if (bytes < min) fail(ErrorKind::kUsage, "{} is too small; use at least {} bytes", text, min);
      return bytes;
    }
    case KeyType::kSeconds:
      return parse_seconds(text);
    case KeyType::kBool:
      return parse_bool(text);
    default:
      return choices.empty() ? std::string(text) : parse_choice(*this, text);
  }
}

std::vector<std::string> Key::split_sweep(std::string_view text) const {
  if (type == KeyType::kText) return {std::string(text)};
  std::vector<std::string> pieces = split(text, ',');
  // In "5,000" the comma separates thousands.
  const bool grouped = std::any_of(pieces.begin() + 1, pieces.end(), [](const std::string& piece) {
    return piece.size() == 3 && piece[0] == '0' && piece[1] != '.';
  });
  if (type == KeyType::kInteger && grouped) return {std::string(text)};
  return pieces;
}

std::string normalize_key(std::string_view name) {
  std::string key = lowercase(trim(name));
  std::ranges::replace(key, '-', '_');
  std::ranges::replace(key, ' ', '_');
  return key;
}

const Key& find_key(const std::vector<Key>& keys, std::string_view name) {
  const std::string wanted = normalize_key(name);
  std::vector<std::string> names;
  for (const Key& key : keys) {
    if (key.name == wanted) return key;
    names.push_back(key.name);
  }
  fail(ErrorKind::kUsage, "unknown key '{}'; {}", name, suggestion(wanted, names));
}

std::string format_value(const ParamValue& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

Params with_overrides(const Params& params, Params overrides) {
  overrides.values.insert(params.values.begin(), params.values.end());
  return overrides;
}

void to_json(Json& json, const Params& params) {
  json = Json::object();
  for (const auto& entry : params.values) {
    std::visit([&](const auto& value) { json[entry.first] = value; }, entry.second);
  }
}

void from_json(const Json& json, Params& params) {
  for (const auto& [key, value] : json.items()) {
    if (value.is_boolean()) params.values[key] = value.get<bool>();
    if (value.is_number_integer()) params.values[key] = value.get<int64_t>();
    if (value.is_number_float()) params.values[key] = value.get<double>();
    if (value.is_string()) params.values[key] = value.get<std::string>();
  }
}

}  // namespace headrace::bench
