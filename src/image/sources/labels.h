#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "image/dataset.h"

namespace headrace::image {

/// Names a row for a message: "line 7", or a shard and a sample.
using RowName = std::function<std::string(uint64_t row)>;

/// Collects the samples' labels, and decides what they are once all are known. Numbers keep their
/// values, names are numbered in sorted order, and lists of either become rows.
class LabelCollector {
 public:
  void add(const Cell& label);
  /// Text may also spell a number or a list. Empty text is a missing label.
  void add_text(std::string_view label);
  /// Rows of a source that has no labels.
  void add_missing(uint64_t rows);
  void append(const LabelCollector& other);
  /// Replaces each integer that has a place in `names` by that name.
  void name_integers(const std::vector<std::string>& names);

  bool all_missing() const { return missing_ == rows_; }

  /// Throws kInvalidData for the first label that is missing or odd, unless all are missing.
  Labels finish(const SourceOptions& options, const RowName& row_name) &&;

 private:
  enum class Type : uint8_t { kInteger, kFloat, kText };
  struct Problem {
    uint64_t row;
    std::string message;
  };

  bool add_list(std::string_view json);
  void end_row(bool is_list);
  void push(const Cell& item);
  void push_text(std::string_view text);
  int64_t intern(std::string_view text);
  /// Keeps the earliest problem for `finish`.
  void note(uint64_t row, std::string message);

  [[noreturn]] void refuse(size_t item, std::string_view problem) const;
  std::string spelling(size_t item) const;
  void number_by(const std::vector<std::string>& classes);
  bool are_names() const;
  std::vector<std::string> sorted_names() const;
  Labels keep_values();
  void pad_rows(Labels& labels) const;

  // An item is a single label or one element of a list.
  std::vector<int64_t> items_;  ///< An integer, a double's bits or the id of a text.
  std::vector<Type> types_;
  std::vector<uint64_t> list_ends_;  ///< The item after each row, if the rows are lists.
  std::map<std::string, int64_t, std::less<>> ids_;
  uint64_t rows_ = 0;
  uint64_t missing_ = 0;
  std::optional<Problem> problem_;

  // Only for `finish`.
  std::vector<std::string_view> texts_;  ///< By id.
  std::vector<Cell> numbers_;            ///< What each of `texts_` spells, if anything.
  RowName row_name_;
};

/// Numbers finished labels by `classes` instead. Throws kInvalidData for a class that is not there.
void renumber(Labels& labels, const std::vector<std::string>& classes);
void keep_first(Labels& labels, std::optional<uint64_t> limit);

}  // namespace headrace::image
