#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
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
  kPercent,  ///< The same, and it may end in "%".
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
  std::string group;  ///< Its heading in `--help`.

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

/// The values of a case's keys, as results store them and workers receive them. Code reads them
/// through a struct of settings; see settings.h.
struct Params {
  std::map<std::string, ParamValue, std::less<>> values;

  bool operator==(const Params&) const = default;
};

Params with_overrides(const Params& params, Params overrides);

void to_json(nlohmann::json& json, const Params& params);
void from_json(const nlohmann::json& json, Params& params);

}  // namespace headrace::bench
