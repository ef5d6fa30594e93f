#pragma once

#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "bench/cases/params.h"

// A struct of settings names each of its keys once, beside the field that holds its value:
//
//   struct Example {
//     int repeats = 0;
//     void bind(Keys& keys) { keys.add(repeats, "repeats", "Timed runs").by_default("10"); }
//   };
//
// The keys of suites, the flags and their help all come from `bind`.
namespace headrace::bench {

/// What can be said of a key beside its name and help.
class KeyDetails {
 public:
  explicit KeyDetails(Key& key) : key_(key) {}

  /// As a user would type it. A key without one leaves its field as the struct initialises it.
  KeyDetails by_default(std::string text);
  KeyDetails between(int64_t min, int64_t max);
  KeyDetails at_least(int64_t min) { return between(min, key_.max); }
  KeyDetails one_of(std::vector<std::string> choices);
  /// For kText, kPercent, kBytes and kSeconds, which a field's type does not tell.
  KeyDetails as(KeyType type);
  KeyDetails per_arm();

 private:
  Key& key_;
};

/// One pass over a struct's `bind`. It fills the fields from `params`, and lists keys and values.
class Keys {
 public:
  explicit Keys(const Params& params) : given_(params) {}

  /// The heading in `--help` of the keys that follow.
  void group(std::string heading) { group_ = std::move(heading); }

  /// `field` is a bool, a number or a string, or an optional one.
  template <typename Field>
  KeyDetails add(Field& field, const std::string& name, std::string help) {
    return declare(name, exchange(field, name), std::move(help));
  }

  /// `names` are those of the enumerators, in their order.
  template <typename Enum>
  KeyDetails add(Enum& field, const std::string& name, std::string help,
                 std::vector<std::string> names) {
    std::string word = names.at(static_cast<size_t>(field));
    const KeyDetails details = add(word, name, std::move(help)).one_of(std::move(names));
    field = static_cast<Enum>(position_among_choices(word));
    return details;
  }

  const std::vector<Key>& declared() const { return declared_; }
  /// Those of the fields that have one.
  const Params& values() const { return values_; }

 private:
  template <typename Field>
  KeyType exchange(Field& field, const std::string& name) {
    using std::conditional_t, std::is_same_v;
    constexpr bool kIsWhole = std::is_integral_v<Field> && !is_same_v<Field, bool>;
    using Stored = conditional_t<kIsWhole, int64_t, Field>;
    ParamValue value(std::in_place_type<Stored>, field);
    read(name, value);
    field = static_cast<Field>(std::get<Stored>(value));
    values_.values[name] = value;
    return type_of(value);
  }

  template <typename Field>
  KeyType exchange(std::optional<Field>& field, const std::string& name) {
    Field value = field.value_or(Field());
    const KeyType type = exchange(value, name);
    if (given_.values.contains(name)) field = std::move(value);
    if (!field) values_.values.erase(name);
    return type;
  }

  /// Replaces `value` if the key is given. Throws kInvalidData if it has another type.
  void read(const std::string& name, ParamValue& value) const;
  static KeyType type_of(const ParamValue& value);
  KeyDetails declare(const std::string& name, KeyType type, std::string help);
  size_t position_among_choices(const std::string& word) const;

  const Params& given_;
  std::string group_;
  std::vector<Key> declared_;
  Params values_;
};

template <typename Settings>
Settings settings_from(const Params& params) {
  Settings settings;
  Keys keys(params);
  settings.bind(keys);
  return settings;
}

template <typename Settings>
std::vector<Key> keys_in() {
  const Params none;
  Keys keys(none);
  Settings().bind(keys);
  return keys.declared();
}

template <typename Settings>
Params values_in(Settings settings) {
  const Params none;
  Keys keys(none);
  settings.bind(keys);
  return keys.values();
}

/// Sets the keys whose fields `change` changes.
template <typename Settings, typename Change>
void change_settings(Params& params, const Change& change) {
  auto settings = settings_from<Settings>(params);
  const Params before = values_in(settings);
  change(settings);
  const Params after = values_in(settings);
  for (const auto& [name, value] : after.values) {
    const auto old = before.values.find(name);
    if (old == before.values.end() || old->second != value) params.values[name] = value;
  }
}

}  // namespace headrace::bench
