#pragma once

#include <optional>
#include <string>
#include <vector>

#include "image/dataset.h"

// Finds a table's columns by the names in the options or else by their usual ones, whatever the
// letter case and spacing. Failures are kInvalidData and list the columns that there are.
namespace headrace::image {

using ColumnNames = std::vector<std::string>;

bool has_url_column(const ColumnNames& names, const SourceOptions& options);
bool has_image_column(const ColumnNames& names, const SourceOptions& options);
/// Whether labels usually have this name.
bool is_label_name(std::string_view name);
size_t url_column(const ColumnNames& names, const SourceOptions& options);
size_t image_column(const ColumnNames& names, const SourceOptions& options);
/// Unset if the options say that the table has no labels, or if no column has a usual name for them
/// and the table has just one column or is read for its fields.
std::optional<size_t> label_column(const ColumnNames& names, const SourceOptions& options);
/// One for each of the options' fields; unset for the sample's key.
std::vector<std::optional<size_t>> field_columns(const ColumnNames& names,
                                                 const SourceOptions& options);

/// Whether the field is the sample's key, unless the source has something of that name.
inline bool is_key_field(std::string_view name) { return name == "__key__" || name == "key"; }

}  // namespace headrace::image
