#include "tensor/formats/dcp_integer_keys.h"

#include <charconv>
#include <map>

#include "base/error.h"
#include "tensor/formats/plain_values.h"

namespace headrace {
namespace {

using ValueKind = Value::Kind;

/// Null unless `dict` is a dict with that key.
Value* item_called(Value& dict, std::string_view key) {
  if (dict.kind != ValueKind::kDict) return nullptr;
  for (size_t i = 0; i < dict.items.size(); i += 2) {
    if (dict.items[i].text == key) return &dict.items[i + 1];
  }
  return nullptr;
}

/// The integer that `str` would show as `key`.
std::optional<int64_t> integer_shown_as(const Value& key) {
  int64_t number = 0;
  std::from_chars(key.text.data(), key.text.data() + key.text.size(), number);
  return std::to_string(number) == key.text ? std::optional(number) : std::nullopt;
}

/// The keys of `dict` that could have been integers.
std::map<int64_t, Value*> digit_keys_of(Value* dict) {
  std::map<int64_t, Value*> keys;
  if (dict == nullptr || dict->kind != ValueKind::kDict) return keys;
  for (size_t i = 0; i < dict->items.size(); i += 2) {
    if (const auto number = integer_shown_as(dict->items[i])) keys[*number] = &dict->items[i];
  }
  return keys;
}

/// The `params` of each group, or their places.
std::vector<Value*> params_of(Value& groups) {
  std::vector<Value*> lists;
  if (groups.kind != ValueKind::kList) return lists;
  for (Value& group : groups.items) {
    if (Value* params = item_called(group, "params")) lists.push_back(params);
  }
  return lists;
}

class KeyRestorer {
 public:
  explicit KeyRestorer(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  void visit(Value& node) {
    for (Value& item : node.items) visit(item);
    if (item_called(node, "last_epoch") != nullptr && item_called(node, "gamma") != nullptr) {
      restore_milestones(item_called(node, "milestones"));
    }
    Value* groups = item_called(node, "param_groups");
    if (groups == nullptr) return;
    std::map<int64_t, Value*> keys = digit_keys_of(item_called(node, "state"));
    if (keys.empty()) return;
    state_keys_.push_back(std::move(keys));
    // Before torch 2.3, all groups were one value.
    want(*groups);
    for (const Value* params : params_of(*groups)) want(*params);
  }

  void restore_optimizers(const IoContext& io) {
    std::vector<Value> values;
    try {
      values = read_values(checkpoint_, names_, io);
    } catch (const Error& error) {
      // Damage there is for whoever loads the optimizer to hear of; the model may be sound.
      if (error.kind() != ErrorKind::kInvalidData) throw;
    }
    for (size_t i = 0; i < values.size(); ++i) {
      const std::map<int64_t, Value*>& keys = state_keys_[optimizers_[i]];
      std::vector<Value*> lists = params_of(values[i]);
      lists.push_back(&values[i]);
      for (const Value* list : lists) {
        for (const Value& param : list->items) {
          const auto key = param.kind == ValueKind::kInt ? keys.find(param.integer) : keys.end();
          if (key != keys.end()) *key->second = param;
        }
      }
    }
  }

 private:
  static void restore_milestones(Value* milestones) {
    const std::map<int64_t, Value*> keys = digit_keys_of(milestones);
    if (keys.empty() || 2 * keys.size() != milestones->items.size()) return;
    for (const auto& [number, key] : keys) *key = Value::of_int(number);
    milestones->text = kCounterClass;
  }

  void want(const Value& place) {
    if (place.kind != ValueKind::kLeaf || !checkpoint_.values.contains(place.text)) return;
    names_.push_back(place.text);
    optimizers_.push_back(state_keys_.size() - 1);
  }

  const Checkpoint& checkpoint_;
  std::vector<std::map<int64_t, Value*>> state_keys_;  ///< Of each optimizer.
  /// The values that list parameters, and the optimizer that each belongs to.
  std::vector<std::string> names_;
  std::vector<size_t> optimizers_;
};

}  // namespace

void restore_integer_keys(Checkpoint& checkpoint, const IoContext& io) {
  KeyRestorer restorer(checkpoint);
  restorer.visit(checkpoint.structure);
  restorer.restore_optimizers(io);
}

}  // namespace headrace
