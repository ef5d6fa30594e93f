#include "image/sources/labels.h"

#include <algorithm>
#include <charconv>
#include <optional>

namespace headrace::image {
namespace {

/// Integer labels past this are identifiers, not classes to be listed.
constexpr int64_t kMaxNumberedClasses = 1 << 20;

/// Takes "3.0", as spreadsheets and pandas write integers, but leaves "007" a name.
std::optional<int64_t> integer_of(std::string_view text) {
  if (text.size() > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9') return std::nullopt;
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string_view rest = text.substr(end - text.data());
  const bool whole = rest.empty() || ((rest[0] == '.' || rest[0] == ',') && rest.size() <= 3 &&
                                      rest.find_first_not_of('0', 1) == std::string_view::npos);
  return error == std::errc() && whole ? std::optional(value) : std::nullopt;
}

}  // namespace

int64_t LabelCollector::intern(std::string_view label) {
  const auto found = ids_.find(label);
  return (found != ids_.end() ? found : ids_.emplace(label, ids_.size()).first)->second;
}

void LabelCollector::add(std::string_view label) {
  samples_.push_back(label.empty() ? -1 : intern(label));
}

void LabelCollector::append(const LabelCollector& other) {
  std::vector<int64_t> own_id(other.ids_.size());
  for (const auto& [name, id] : other.ids_) own_id[id] = intern(name);
  for (const int64_t id : other.samples_) samples_.push_back(id < 0 ? -1 : own_id[id]);
}

Labels LabelCollector::by_name(const SourceOptions& options) && {
  std::vector<int64_t> value_of_id(ids_.size());
  std::vector<std::string> classes;
  for (const auto& [name, id] : ids_) {
    value_of_id[id] = std::ssize(classes);
    classes.push_back(name);
  }
  return finish(value_of_id, std::move(classes), options);
}

Labels LabelCollector::by_value(const SourceOptions& options) && {
  std::vector<int64_t> value_of_id(ids_.size());
  int64_t highest = -1;
  for (const auto& [name, id] : ids_) {
    const std::optional<int64_t> value = integer_of(name);
    if (!value) return std::move(*this).by_name(options);
    value_of_id[id] = *value;
    highest = std::max(highest, *value);
  }
  std::vector<std::string> classes;
  for (int64_t value = 0; highest < kMaxNumberedClasses && value <= highest; ++value) {
    classes.push_back(std::to_string(value));
  }
  return finish(value_of_id, std::move(classes), options);
}

Labels LabelCollector::finish(const std::vector<int64_t>& value_of_id,
                              std::vector<std::string> classes, const SourceOptions& options) {
  samples_.resize(std::min(samples_.size(), options.limit.value_or(samples_.size())));
  for (int64_t& sample : samples_) sample = sample < 0 ? -1 : value_of_id[sample];
  return {std::move(samples_), std::move(classes)};
}

}  // namespace headrace::image
