#include "tensor/select.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "tensor/formats/structure.h"
#include "tensor/open/file_names.h"

namespace headrace {
namespace {

bool key_chooses(const std::string& key, const std::string& name) {
  if (name == key || name.starts_with(key.ends_with('.') ? key : key + '.')) return true;
  return key.find_first_of("*?") != std::string::npos && fnmatch(key.c_str(), name.c_str(), 0) == 0;
}

[[noreturn]] void fail_no_such_names(const Checkpoint& checkpoint, const std::string& given) {
  std::set<std::string> branches;
  for (const auto& [name, path] : paths_of(checkpoint.structure)) {
    branches.insert(name.substr(0, name.find('.')));
  }
  fail(ErrorKind::kNotFound, "{}: no name matches '{}'; its names start with {}",
       checkpoint.location.url(), printable(given),
       printable(some_of({branches.begin(), branches.end()})));
}

/// Takes out of dicts the containers without any leaf, and returns whether `node` has one.
bool prune_branches(Value& node) {
  if (node.kind != Value::Kind::kDict) {
    return std::ranges::count_if(node.items, [](Value& item) { return prune_branches(item); }) >
               0 ||
           node.kind == Value::Kind::kLeaf;
  }
  std::vector<Value> kept;
  for (size_t i = 0; i < node.items.size(); i += 2) {
    if (!prune_branches(node.items[i + 1])) continue;
    kept.push_back(std::move(node.items[i]));
    kept.push_back(std::move(node.items[i + 1]));
  }
  node.items = std::move(kept);
  return !node.items.empty();
}

template <typename Map>
void move_entry(Map& from, const std::string& old_name, Map& to, const std::string& new_name) {
  if (const auto found = from.find(old_name); found != from.end()) {
    to.emplace(new_name, std::move(found->second));
  }
}

}  // namespace

void drop_leaves(Value& node, const std::vector<std::string>& names) {
  const auto is_dropped = [&](const Value& value) {
    return value.kind == Value::Kind::kLeaf && std::ranges::binary_search(names, value.text);
  };
  if (is_dropped(node)) {
    node = {};
  } else if (node.kind != Value::Kind::kDict) {
    for (Value& item : node.items) drop_leaves(item, names);
  } else {
    std::vector<Value> kept;
    for (size_t i = 0; i < node.items.size(); i += 2) {
      if (is_dropped(node.items[i + 1])) continue;
      kept.push_back(std::move(node.items[i]));
      drop_leaves(kept.emplace_back(std::move(node.items[i + 1])), names);
    }
    node.items = std::move(kept);
  }
}

void keep_keys(Checkpoint& checkpoint, const std::vector<std::string>& keys) {
  std::set<std::string> unused(keys.begin(), keys.end());
  std::vector<std::string> dropped;
  for (const auto& [name, path] : paths_of(checkpoint.structure)) {
    bool chosen = false;
    for (const std::string& key : keys) {
      if (!key_chooses(key, name)) continue;
      chosen = true;
      unused.erase(key);
    }
    if (!chosen) dropped.push_back(name);
  }
  if (!unused.empty()) fail_no_such_names(checkpoint, *unused.begin());
  std::ranges::sort(dropped);
  for (const std::string& name : dropped) {
    checkpoint.index.tensors.erase(name);
    checkpoint.values.erase(name);
  }
  drop_leaves(checkpoint.structure, dropped);
  prune_branches(checkpoint.structure);
}

void strip_prefix(Checkpoint& checkpoint, std::string branch) {
  if (!branch.ends_with('.')) branch += '.';
  Checkpoint renamed;
  std::map<std::string, std::string> old_names;
  bool stripped = false;
  for (const auto& [old_name, path] : paths_of(checkpoint.structure)) {
    const std::string name = old_name.substr(old_name.starts_with(branch) ? branch.size() : 0);
    stripped |= name != old_name;
    if (const auto [other, is_new] = old_names.emplace(name, old_name); !is_new) {
      fail(ErrorKind::kUsage, "{}: both '{}' and '{}' would be named '{}'; choose one with --keys",
           checkpoint.location.url(), other->second, old_name, name);
    }
    move_entry(checkpoint.index.tensors, old_name, renamed.index.tensors, name);
    move_entry(checkpoint.values, old_name, renamed.values, name);
    add_flat_leaf(renamed.structure, name);
  }
  if (!stripped) fail_no_such_names(checkpoint, branch + '*');
  checkpoint.index.tensors = std::move(renamed.index.tensors);
  checkpoint.values = std::move(renamed.values);
  checkpoint.structure = std::move(renamed.structure);
}

}  // namespace headrace
