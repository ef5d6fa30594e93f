#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace headrace::bench {

using ParamValue = std::variant<bool, int64_t, double, std::string>;

enum class KeyType {
  kText,     ///< Taken as it is: a URL, a path or a spec.
  kWord,     ///< A name; commas separate the values of a sweep.
  kInteger,  ///< Between `min` and `max`.
  kNumber,   ///< Between `min` and `max`.
  kBytes,    ///< At least `min`; held as an integer.
  kSeconds,  ///< Held as a number.
  kBool,
};

/// One setting of a case. It is a key in a suite and, with dashes, a flag of `headrace bench`.
struct Key {
  std::string name;
  KeyType type = KeyType::kWord;
  std::string help;
  std::string default_value;         ///< As a user would type it; empty leaves the key unset.
  std::vector<std::string> choices;  ///< If not empty, the only words allowed.
  int64_t min = 1;
  int64_t max = 1'000'000'000;
  /// Whether it only tunes a loader, so that the arms of one case may differ in it.
  bool per_arm = false;

  /// Throws kUsage.
  ParamValue parse(std::string_view text) const;
  /// The values that a user typed as one string, such as "fsdp,tp-inner".
  std::vector<std::string> split_sweep(std::string_view text) const;
};

/// "ranks_per_host" for "Ranks-Per-Host".
std::string normalize_key(std::string_view name);

/// Throws kUsage, with a suggestion, if there is none.
const Key& find_key(const std::vector<Key>& keys, std::string_view name);

std::string format_value(const ParamValue& value);

/// The settings of one case. A getter's key must be set and of its type.
struct Params {
  std::map<std::string, ParamValue, std::less<>> values;

  bool has(std::string_view key) const { return values.contains(key); }
  const std::string& text(const std::string& key) const {
    return std::get<std::string>(values.at(key));
  }
  int64_t integer(const std::string& key) const { return std::get<int64_t>(values.at(key)); }
  double number(const std::string& key) const { return std::get<double>(values.at(key)); }
  bool flag(const std::string& key) const { return std::get<bool>(values.at(key)); }

  template <typename T>
  std::optional<T> find(std::string_view key) const {
    const auto found = values.find(key);
    if (found == values.end()) return std::nullopt;
    return std::get<T>(found->second);
  }

  bool operator==(const Params&) const = default;
};

}  // namespace headrace::bench
