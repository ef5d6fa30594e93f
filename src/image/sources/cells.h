#pragma once

#include <nlohmann/json_fwd.hpp>

#include "image/cell.h"
#include "image/sources/names.h"

namespace headrace::image {

inline bool is_missing(const Cell& cell) { return std::holds_alternative<std::monostate>(cell); }

/// The integer or finite double that all of `text` spells, or else a missing cell. "007" is a code,
/// not a number.
Cell parse_cell_number(std::string_view text);

/// Throws kInvalidData for a Blob.
std::string to_json(const Cell& cell);
Cell from_json(const nlohmann::json& value);
/// Reads Python's NaN and Infinity as null. The result `is_discarded` if `text` is not JSON, or is
/// nested more than 200 deep.
nlohmann::json parse_json(std::string_view text);

/// Millions of cells in little memory.
class CellColumn {
 public:
  CellColumn() = default;
  /// From `encoded`.
  explicit CellColumn(NameList encoded) : encoded_(std::move(encoded)) {}

  void push_back(const Cell& cell);
  Cell operator[](size_t i) const;
  /// For a table without types: if each text is a number or empty, they become numbers or missing.
  void infer_numbers();

  /// Each cell is a byte for its type, and then its value.
  const NameList& encoded() const { return encoded_; }

 private:
  NameList encoded_;
};

}  // namespace headrace::image
