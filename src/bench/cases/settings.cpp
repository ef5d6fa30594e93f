#include "bench/cases/settings.h"

#include <algorithm>

#include "base/error.h"

namespace headrace::bench {

KeyDetails KeyDetails::by_default(std::string text) {
  key_.default_value = std::move(text);
  return *this;
}

KeyDetails KeyDetails::between(int64_t min, int64_t max) {
  key_.min = min;
  key_.max = max;
  return *this;
}

KeyDetails KeyDetails::one_of(std::vector<std::string> choices) {
  key_.choices = std::move(choices);
  return *this;
}

KeyDetails KeyDetails::as(KeyType type) {
  key_.type = type;
  return *this;
}

KeyDetails KeyDetails::per_arm() {
  key_.per_arm = true;
  return *this;
}

void Keys::read(const std::string& name, ParamValue& value) const {
  const auto given = given_.values.find(name);
  if (given == given_.values.end()) return;
  if (given->second.index() == value.index()) {
    value = given->second;
  } else if (type_of(value) == KeyType::kNumber && type_of(given->second) == KeyType::kInteger) {
    value =
        static_cast<double>(std::get<int64_t>(given->second));  // JSON does not tell 2 from 2.0.
  } else {
    fail(ErrorKind::kInvalidData, "`{}` cannot be '{}'", name, format_value(given->second));
  }
}

KeyType Keys::type_of(const ParamValue& value) {
  if (std::holds_alternative<bool>(value)) return KeyType::kBool;
  if (std::holds_alternative<int64_t>(value)) return KeyType::kInteger;
  return std::holds_alternative<double>(value) ? KeyType::kNumber : KeyType::kWord;
}

KeyDetails Keys::declare(const std::string& name, KeyType type, std::string help) {
  declared_.push_back({.name = name, .type = type, .help = std::move(help), .group = group_});
  return KeyDetails(declared_.back());
}

size_t Keys::position_among_choices(const std::string& word) const {
  const Key& key = declared_.back();
  const auto found = std::ranges::find(key.choices, word);
  if (found == key.choices.end()) {
    fail(ErrorKind::kInvalidData, "this version knows no `{}: {}`; upgrade Headrace", key.name,
         word);
  }
  return found - key.choices.begin();
}

}  // namespace headrace::bench
