#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tensor/value.h"

// A structure is the nesting of a state dict: dicts, lists and tuples with a Value::Kind::kLeaf in
// the place of each tensor and plain value.
namespace headrace {

/// The dict keys and list positions that lead to a leaf, as DCP's planners record them.
using Path = std::vector<std::variant<std::string, int64_t>>;
/// Flat names with their paths, in the order saved.
using NamedPaths = std::vector<std::pair<std::string, Path>>;

/// Throws kInvalidData past `limits::kEntries`.
void check_entry_count(size_t count);

/// Throws kInvalidData unless a flat name from a pickle is UTF-8 and within `limits::kNameBytes`.
void check_name(std::string_view name);

/// Adds `name` at the top of `structure`, a dict.
void add_flat_leaf(Value& structure, const std::string& name);

/// A dict key as Python's `str` shows it.
std::string key_text(const Value& key);

NamedPaths paths_of(const Value& structure);

/// Throws kUsage unless a structure's places and the things saved have the same names.
void check_same_names(const NamedPaths& places, const NamedPaths& saved);

/// The inverse of `paths_of`. A list position that no path names holds None.
Value structure_of(const NamedPaths& paths);

}  // namespace headrace
