#include "tensor/formats/structure.h"

#include <map>
#include <set>

#include "base/digest.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "base/utf8.h"
#include "tensor/formats/json_scan.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/numpy_values.h"

namespace headrace {
namespace {

using ValueKind = Value::Kind;

void collect_paths(const Value& node, Path& path, NamedPaths& paths) {
  if (node.kind == ValueKind::kLeaf) {
    paths.emplace_back(node.text, path.empty() ? Path{node.text} : path);
    return;
  }
  const size_t step = node.kind == ValueKind::kDict ? 2 : 1;
  for (size_t i = 0; i < node.items.size(); i += step) {
    if (node.kind == ValueKind::kDict) {
      path.emplace_back(key_text(node.items[i]));
    } else if (path.empty()) {
      path.emplace_back(std::to_string(i));  // DCP's top level is always a dict.
    } else {
      path.emplace_back(static_cast<int64_t>(i));
    }
    collect_paths(node.items[i + step - 1], path, paths);
    path.pop_back();
  }
}

using Entries = std::vector<const NamedPaths::value_type*>;

/// Builds the node that `entries` share the first `depth` steps to. `spare` is how many more list
/// positions may be left empty.
Value build_node(const Entries& entries, size_t depth, size_t& spare) {
  const auto& [first_name, first_path] = *entries.front();
  if (entries.size() == 1 && first_path.size() == depth)
    return Value::of(ValueKind::kLeaf, first_name);

  std::map<Path::value_type, Entries> children;
  Path steps;
  for (const auto* entry : entries) {
    const Path& path = entry->second;
    if (path.size() == depth || path[depth].index() != first_path[depth].index()) {
      fail(ErrorKind::kInvalidData, "the place of '{}' in the state dict is taken", entry->first);
    }
    Entries& child = children[path[depth]];
    if (child.empty()) steps.push_back(path[depth]);
    child.push_back(entry);
  }

  Value node;
  if (std::holds_alternative<std::string>(steps.front())) {
    node.kind = ValueKind::kDict;
    for (const auto& step : steps) {
      node.items.push_back(Value::of_string(std::get<std::string>(step)));
      node.items.push_back(build_node(children[step], depth + 1, spare));
    }
    return node;
  }
  node.kind = ValueKind::kList;
  for (const auto& [step, child] : children) {
    const auto position = static_cast<uint64_t>(std::get<int64_t>(step));
    if (position - node.items.size() > spare) {
      fail(ErrorKind::kInvalidData, "the list position of '{}' is out of range", child[0]->first);
    }
    spare -= position - node.items.size();
    node.items.resize(position);
    node.items.push_back(build_node(child, depth + 1, spare));
  }
  return node;
}

}  // namespace

void check_entry_count(size_t count) {
  if (count > limits::kEntries) {
    fail(ErrorKind::kInvalidData, "past the limit of {} tensors and values in one checkpoint",
         format_count(limits::kEntries));
  }
}

void check_name(std::string_view name) {
  if (name.size() > limits::kNameBytes) {
    fail(ErrorKind::kInvalidData, "the name '{}...' is past the limit of {} bytes",
         printable(name.substr(0, 40)), limits::kNameBytes);
  }
  if (!is_utf8(name)) fail(ErrorKind::kInvalidData, "the name '{}' is not UTF-8", printable(name));
}

void add_flat_leaf(Value& structure, const std::string& name) {
  structure.items.push_back(Value::of_string(name));
  structure.items.push_back(Value::of(ValueKind::kLeaf, name));
}

std::string key_text(const Value& key) {
  switch (key.kind) {
    case ValueKind::kNone:
      return "None";
    case ValueKind::kBool:
      return key.integer != 0 ? "True" : "False";
    case ValueKind::kInt:
      return std::to_string(key.integer);
    case ValueKind::kFloat: {
      const std::string text = fmt::format("{}", key.real);
      return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
    }
    case ValueKind::kBigInt:
    case ValueKind::kBytes:
      return to_hex(bytes_of(key.text));
    case ValueKind::kTuple:
    case ValueKind::kCall: {
      std::vector<std::string> parts;
      parts.reserve(key.items.size());
      for (const Value& item : key.items) {
        parts.push_back(item.kind == ValueKind::kString ? "'" + item.text + "'" : key_text(item));
      }
      return key.text + '(' + join(parts, ", ") + (parts.size() == 1 ? ",)" : ")");
    }
    case ValueKind::kInlineTensor:
      return numpy_scalar_text(key).value_or(key.text);
    default:
      return key.text;
  }
}

NamedPaths paths_of(const Value& structure) {
  NamedPaths paths;
  Path path;
  collect_paths(structure, path, paths);
  return paths;
}

void check_same_names(const NamedPaths& places, const NamedPaths& saved) {
  std::set<std::string_view> unplaced;
  for (const auto& [name, path] : saved) unplaced.insert(name);
  for (const auto& [name, path] : places) {
    if (unplaced.erase(name) == 0) fail(ErrorKind::kUsage, "nothing is saved for '{}'", name);
  }
  if (!unplaced.empty()) {
    fail(ErrorKind::kUsage, "'{}' has no place in the structure", *unplaced.begin());
  }
}

Value structure_of(const NamedPaths& paths) {
  if (paths.empty()) return {.kind = ValueKind::kDict};
  Entries entries;
  entries.reserve(paths.size());
  for (const auto& entry : paths) {
    if (entry.second.size() > limits::kDepth) {
      fail(ErrorKind::kInvalidData, "'{}' is nested past the limit of {} levels", entry.first,
           limits::kDepth);
    }
    entries.push_back(&entry);
  }
  size_t spare = limits::kEntries;
  return build_node(entries, 0, spare);
}

}  // namespace headrace
