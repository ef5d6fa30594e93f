#include "image/sources/labels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "image/sources/cells.h"

namespace headrace::image {
namespace {

/// Integer labels past this are identifiers, not classes to be listed.
constexpr int64_t kMaxNumberedClasses = 1 << 20;
/// Numbers keep their spelling in case they turn out to be names, but not millions of them.
constexpr size_t kMaxSpelledNumbers = 1 << 16;
constexpr size_t kMaxLabelNameBytes = 64 * kKiB;
constexpr std::string_view kMissingLabel =
    "the label is empty; fill it in, remove the row, or pass label_column='none'";

/// Takes "3.0" and "3,00" as 3, since spreadsheets and pandas write integers so.
Cell label_number(std::string_view text) {
  const size_t point = text.find_first_of(".,");
  const bool whole = point != std::string_view::npos && text.size() - point <= 3 &&
                     text.find_first_not_of('0', point + 1) == std::string_view::npos;
  return parse_cell_number(whole && point > 0 ? text.substr(0, point) : text);
}

/// Such as "1,234", "5%", "1 2" and "007", but not a range such as "20-29".
bool resembles_number(std::string_view text) {
  constexpr std::string_view kAllowed = "0123456789 .,;|%$[]()+'\u2212\u20ac\u00a3\u00a0\u202f";
  return text.find_first_of("0123456789") != std::string_view::npos &&
         text.find_first_not_of(kAllowed, text.starts_with('-') ? 1 : 0) == std::string_view::npos;
}

/// What databases, spreadsheets, R and pandas write for no value.
bool marks_no_value(std::string_view text) {
  constexpr std::string_view kMarks[] = {"NA",   "N/A",  "n/a",  "NaN", "nan",    "NULL", "null",
                                         "None", "<NA>", "#N/A", "\\N", "#NAME?", "?",    "-"};
  return std::ranges::count(kMarks, text) > 0 || (text.starts_with('#') && text.ends_with('!'));
}

/// With one plain space between words, and none around them.
std::string plainly_spaced(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  std::string plain;
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    length = text.starts_with(kNoBreakSpace) ? kNoBreakSpace.size() : 1;
    if (length == 1 && !trim(text.substr(0, 1)).empty()) {
      plain += text[0];
    } else if (!plain.ends_with(' ')) {
      plain += ' ';
    }
  }
  return std::string(trim(plain));
}

/// Finds classes by name.
class ClassNumbers {
 public:
  explicit ClassNumbers(const std::vector<std::string>& classes) {
    for (int64_t i = 0; i < std::ssize(classes); ++i) {
      if (!numbers_.emplace(classes[i], i).second) numbers_[classes[i]] = kRepeated;
    }
  }

  std::optional<int64_t> find(std::string_view name) const {
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) return std::nullopt;
    if (found->second == kRepeated) {
      fail(ErrorKind::kUsage, "classes names '{}' twice; rename one", excerpt(name));
    }
    return found->second;
  }

 private:
  static constexpr int64_t kRepeated = -2;
  std::map<std::string_view, int64_t> numbers_;
};

}  // namespace

void LabelCollector::add(const Cell& label) {
  if (const auto* text = std::get_if<std::string>(&label)) return add_text(*text);
  if (const auto* blob = std::get_if<Blob>(&label)) return add_text(blob->bytes);
  const auto* real = std::get_if<double>(&label);
  if (is_missing(label) || (real != nullptr && std::isnan(*real))) return add_missing(1);
  const auto* json = std::get_if<Json>(&label);
  if (json != nullptr && add_list(json->text)) return;
  push(label);
  end_row(false);
}

void LabelCollector::add_text(std::string_view label) {
  if (trim(label).empty()) return add_missing(1);
  if (label.starts_with('[') && label.ends_with(']')) {
    std::string python(label);
    std::ranges::replace(python, '\'', '"');
    if (add_list(label) || add_list(python)) return;
  }
  push_text(label);
  end_row(false);
}

void LabelCollector::add_missing(uint64_t rows) {
  if (!problem_ && rows > 0) note(rows_, std::string(kMissingLabel));
  rows_ += rows;
  missing_ += rows;
}

bool LabelCollector::add_list(std::string_view json) {
  const nlohmann::json list = parse_json(json);
  if (!list.is_array()) return false;
  for (const nlohmann::json& item : list) push(from_json(item));
  end_row(true);
  return true;
}

void LabelCollector::end_row(bool is_list) {
  if (!problem_ && rows_ > 0 && is_list == list_ends_.empty()) {
    note(rows_, "some labels are lists and some are not; make them all lists");
  }
  if (is_list) list_ends_.push_back(items_.size());
  ++rows_;
}

void LabelCollector::push(const Cell& item) {
  if (const auto* text = std::get_if<std::string>(&item)) return push_text(*text);
  if (is_missing(item)) return note(rows_, "the list of labels holds NaN or a missing value");
  if (const auto* json = std::get_if<Json>(&item)) {
    return note(rows_, fmt::format("{} is not a name, a number of 64 bits or a flat list of them; "
                                   "pass label_column='none', and name it in fields",
                                   excerpt(json->text)));
  }
  const auto* real = std::get_if<double>(&item);
  const auto* truth = std::get_if<bool>(&item);
  types_.push_back(real != nullptr ? Type::kFloat : Type::kInteger);
  if (real != nullptr) return items_.push_back(std::bit_cast<int64_t>(*real));
  items_.push_back(truth != nullptr ? static_cast<int64_t>(*truth) : std::get<int64_t>(item));
}

void LabelCollector::push_text(std::string_view text) {
  if (text.size() > kMaxLabelNameBytes) {
    return note(rows_,
                fmt::format("the label is past the limit of {} bytes; is it the right column?",
                            format_count(kMaxLabelNameBytes)));
  }
  if (ids_.size() >= kMaxSpelledNumbers) {
    if (const Cell number = label_number(text); !is_missing(number)) return push(number);
  }
  types_.push_back(Type::kText);
  items_.push_back(intern(text));
}

int64_t LabelCollector::intern(std::string_view text) {
  const auto found = ids_.find(text);
  return (found != ids_.end() ? found : ids_.emplace(text, ids_.size()).first)->second;
}

void LabelCollector::note(uint64_t row, std::string message) {
  if (!problem_) problem_ = {row, std::move(message)};
}

void LabelCollector::append(const LabelCollector& other) {
  if (other.problem_) note(rows_ + other.problem_->row, other.problem_->message);
  if (rows_ > 0 && other.rows_ > 0 && list_ends_.empty() != other.list_ends_.empty()) {
    note(rows_, "some labels are lists and some are not; make them all lists");
  }
  for (const uint64_t end : other.list_ends_) list_ends_.push_back(items_.size() + end);
  std::vector<std::string_view> texts(other.ids_.size());
  for (const auto& [text, id] : other.ids_) texts[id] = text;
  for (size_t i = 0; i < other.items_.size(); ++i) {
    if (other.types_[i] == Type::kText) {
      push_text(texts[other.items_[i]]);
    } else {
      types_.push_back(other.types_[i]);
      items_.push_back(other.items_[i]);
    }
  }
  rows_ += other.rows_;
  missing_ += other.missing_;
}

void LabelCollector::name_integers(const std::vector<std::string>& names) {
  for (size_t i = 0; i < items_.size(); ++i) {
    if (types_[i] != Type::kInteger || items_[i] < 0 || items_[i] >= std::ssize(names)) continue;
    types_[i] = Type::kText;
    items_[i] = intern(names[items_[i]]);
  }
}

std::string LabelCollector::spelling(size_t item) const {
  if (types_[item] == Type::kText) return std::string(texts_[items_[item]]);
  if (types_[item] == Type::kInteger) return std::to_string(items_[item]);
  return fmt::format("{}", std::bit_cast<double>(items_[item]));
}

void LabelCollector::refuse(size_t item, std::string_view problem) const {
  const uint64_t row =
      list_ends_.empty() ? item : std::ranges::upper_bound(list_ends_, item) - list_ends_.begin();
  fail(ErrorKind::kInvalidData, "{}: the label '{}' {}", row_name_(row), excerpt(spelling(item)),
       problem);
}

/// A label is looked up by its spelling. But where `classes` are words, integers that are not all
/// among them are positions in it already, as in a .cls file.
void LabelCollector::number_by(const std::vector<std::string>& classes) {
  const ClassNumbers numbers(classes);
  const auto integer = [this](size_t i) -> std::optional<int64_t> {
    const Cell number = types_[i] == Type::kText ? numbers_[items_[i]] : label_number(spelling(i));
    const auto* value = std::get_if<int64_t>(&number);
    return value != nullptr ? std::optional(*value) : std::nullopt;
  };
  const auto by_name = [&](size_t i) {
    const std::optional<int64_t> found = numbers.find(spelling(i));
    const std::optional<int64_t> value = found ? std::nullopt : integer(i);
    if (!value) return found;
    return *value == -1 ? value : numbers.find(std::to_string(*value));
  };
  bool positions = false;
  for (size_t i = 0; i < items_.size() && !positions; ++i) positions = !by_name(i);
  positions &= std::ranges::any_of(classes, [](auto& name) { return !resembles_number(name); });
  const bool has_words = std::ranges::any_of(numbers_, is_missing);
  for (size_t i = 0; i < items_.size(); ++i) {
    const bool is_position = positions && !(has_words && types_[i] == Type::kText);
    const std::optional<int64_t> value = is_position ? integer(i) : by_name(i);
    if (!value || *value < -1 || *value >= std::ssize(classes)) {
      refuse(i, fmt::format("is not among the {} of classes; add it there, or remove the row",
                            counted(classes.size(), "name")));
    }
    items_[i] = *value;
  }
}

/// False if they are numbers. One cell must never turn the others from one into the other.
bool LabelCollector::are_names() const {
  if (std::ranges::none_of(numbers_, is_missing)) return false;
  const bool codes = std::ranges::all_of(texts_, [this](std::string_view text) {
    return text.size() == texts_[0].size() &&
           text.find_first_not_of("0123456789") == std::string_view::npos;
  });
  std::vector<uint8_t> numeric(texts_.size());
  std::vector<uint8_t> no_value(texts_.size());
  std::vector<uint8_t> misspaced(texts_.size());
  for (size_t id = 0; id < texts_.size(); ++id) {
    numeric[id] = !codes && (!is_missing(numbers_[id]) || resembles_number(texts_[id])) ? 1 : 0;
    no_value[id] = marks_no_value(texts_[id]) ? 1 : 0;
    const std::string plain = plainly_spaced(texts_[id]);
    misspaced[id] = plain != texts_[id] && ids_.contains(plain) ? 1 : 0;
  }
  size_t numbers = 0;
  for (size_t i = 0; i < items_.size(); ++i) {
    numbers += types_[i] == Type::kText ? numeric[items_[i]] : 1;
  }
  const bool mostly_numbers = 2 * numbers >= items_.size();
  for (size_t i = 0; i < items_.size(); ++i) {
    if (types_[i] != Type::kText) {
      if (!mostly_numbers) refuse(i, "is a number among names; mend it, or pass classes");
    } else if (no_value[items_[i]] != 0) {
      refuse(i, "stands for a missing one; fill it in or, if it is a class, pass classes");
    } else if (misspaced[items_[i]] != 0) {
      refuse(
          i,
          "differs from another only in its spaces; mend it or, if both are classes, pass classes");
    } else if (mostly_numbers && is_missing(numbers_[items_[i]])) {
      refuse(i,
             "is not a plain number such as 1234.5, or a list such as [1, 2]; mend it or, if the "
             "labels are names, pass classes");
    }
  }
  return true;
}

std::vector<std::string> LabelCollector::sorted_names() const {
  std::vector<std::string> names;
  names.reserve(ids_.size());
  for (const auto& [text, id] : ids_) names.push_back(text);
  // True is 1 also where no label is False.
  if (names.size() == 1 && lowercase(names[0]) == "true") names.insert(names.begin(), "False");
  return names;
}

Labels LabelCollector::keep_values() {
  for (size_t i = 0; i < items_.size(); ++i) {
    if (types_[i] != Type::kText) continue;
    const Cell& number = numbers_[items_[i]];
    const auto* real = std::get_if<double>(&number);
    types_[i] = real != nullptr ? Type::kFloat : Type::kInteger;
    items_[i] = real != nullptr ? std::bit_cast<int64_t>(*real) : std::get<int64_t>(number);
  }
  Labels labels{.floats = std::ranges::find(types_, Type::kFloat) != types_.end()};
  if (labels.floats) {
    constexpr int64_t kMaxExact = int64_t{1} << 53;
    for (size_t i = 0; i < items_.size(); ++i) {
      if (types_[i] == Type::kFloat) continue;
      if (items_[i] > kMaxExact || items_[i] < -kMaxExact) {
        refuse(i, "is too large to keep its value among floats; make all of them integers");
      }
      items_[i] = std::bit_cast<int64_t>(static_cast<double>(items_[i]));
    }
    return labels;
  }
  const int64_t highest = items_.empty() ? -1 : std::ranges::max(items_);
  for (int64_t value = 0; highest < kMaxNumberedClasses && value <= highest; ++value) {
    labels.classes.push_back(std::to_string(value));
  }
  return labels;
}

void LabelCollector::pad_rows(Labels& labels) const {
  const auto start = [this](uint64_t row) { return row == 0 ? 0 : list_ends_[row - 1]; };
  const auto length = [&](uint64_t row) { return list_ends_[row] - start(row); };
  uint64_t longest = 0;
  for (uint64_t row = 0; row < rows_; ++row) {
    if (length(row) > length(longest)) longest = row;
    if (labels.floats && length(row) != length(0)) {
      fail(ErrorKind::kInvalidData,
           "{}: has {} but the first row has {}; lists of floats must be of one length, or go in "
           "fields",
           row_name_(row), counted(length(row), "label"), length(0));
    }
  }
  labels.width = std::max<uint64_t>(length(longest), 1);
  constexpr uint64_t kSmallTable = 1 << 24;
  constexpr uint64_t kMaxPadding = 32;
  if (labels.width * rows_ > std::max(kSmallTable, kMaxPadding * (items_.size() + rows_))) {
    fail(ErrorKind::kInvalidData,
         "{}: has {}, over {} times the usual number, and every row would be padded to that; pass "
         "label_column='none', and name the lists in fields",
         row_name_(longest), counted(labels.width, "label"), kMaxPadding);
  }
  labels.values.assign(labels.width * rows_, -1);
  for (uint64_t row = 0; row < rows_; ++row) {
    std::copy_n(items_.data() + start(row), length(row), &labels.values[row * labels.width]);
  }
}

Labels LabelCollector::finish(const SourceOptions& options, const RowName& row_name) && {
  if (all_missing()) {
    return {std::vector<int64_t>(std::min(rows_, options.limit.value_or(rows_)), -1),
            options.classes};
  }
  if (problem_) fail(ErrorKind::kInvalidData, "{}: {}", row_name(problem_->row), problem_->message);
  row_name_ = row_name;
  texts_.resize(ids_.size());
  for (const auto& [text, id] : ids_) texts_[id] = text;
  for (const std::string_view text : texts_) numbers_.push_back(label_number(trim(text)));

  Labels labels;
  if (!options.classes.empty()) {
    labels.classes = options.classes;
    number_by(labels.classes);
  } else if (are_names()) {
    labels.classes = sorted_names();
    std::vector<int64_t> places;
    places.reserve(texts_.size());
    for (const std::string_view text : texts_) {
      places.push_back(std::ranges::lower_bound(labels.classes, text) - labels.classes.begin());
    }
    for (int64_t& item : items_) item = places[item];
  } else {
    labels = keep_values();
  }
  if (list_ends_.empty()) {
    labels.values = std::move(items_);
  } else {
    pad_rows(labels);
  }
  keep_first(labels, options.limit);
  return labels;
}

void renumber(Labels& labels, const std::vector<std::string>& classes) {
  if (labels.classes == classes) return;
  if (labels.floats) fail(ErrorKind::kUsage, "the labels are floats, which have no classes");
  LabelCollector collector;
  for (const int64_t value : labels.values) collector.add(value);
  collector.name_integers(labels.classes);
  const auto sample = [&](uint64_t i) { return fmt::format("sample {}", i / labels.stride()); };
  labels.values = std::move(collector).finish({.classes = classes}, sample).values;
  labels.classes = classes;
}

void keep_first(Labels& labels, std::optional<uint64_t> limit) {
  labels.values.resize(std::min(labels.size(), limit.value_or(UINT64_MAX)) * labels.stride());
}

}  // namespace headrace::image
