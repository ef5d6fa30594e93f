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
size_t url_column(const ColumnNames& names, const SourceOptions& options);
size_t image_column(const ColumnNames& names, const SourceOptions& options);
/// Unset if the table has just one column, or if the options say that it has no labels.
std::optional<size_t> label_column(const ColumnNames& names, const SourceOptions& options);

}  // namespace headrace::image
