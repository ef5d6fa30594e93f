#include "tensor/formats/torch_state.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/units.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/plain_values.h"
#include "tensor/formats/structure.h"
#include "tensor/formats/zip.h"
#include "tensor/strided_copy.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

/// Makes plain values. The tensors inside them, as in a deque of losses, take one round trip in
/// all.
class ValueMaker {
 public:
  explicit ValueMaker(const PickledState& state)
      : state_(state),
        room_(limits::kExpansionBytes + 2 * std::min(state.file.size(), limits::kPickleBytes)) {}

  /// `value` is complete after `finish`.
  void make(Node node, Value& value) {
    std::map<std::string_view, uint64_t> storages;
    uint64_t cost = 0;
    value = plain_value_of(node, [&](Node object) -> std::optional<Value> {
      const std::optional<TensorView> view = state_.view_of(object);
      if (!view) return std::nullopt;
      const uint64_t size = byte_count(view->dtype, view->shape);
      const bool is_new = size > 0 && !storages_.contains(view->storage_key) &&
                          storages.emplace(view->storage_key, view->storage_bytes).second;
      // Even an empty tensor takes room, for its shape.
      cost += std::min(size, room_) + (view->shape.size() + 3) * sizeof(Value) +
              (is_new ? std::min(view->storage_bytes, room_) : 0);
      return Value();
    });
    if (cost == 0 || find_unknown_class(value)) return;
    if (cost > room_) {
      value = Value::of(Value::Kind::kUnknown,
                        fmt::format("torch.Tensor (inside a value, past the limit of {} MiB)",
                                    limits::kPickleBytes / kMiB));
      return;
    }
    room_ -= cost;
    for (const auto& [key, size] : storages) storages_[key].size = size;
    waiting_.emplace_back(node, &value);
  }

  void finish() {
    read_storages();
    for (const auto& [node, value] : waiting_) {
      *value = plain_value_of(node, [&](Node object) { return read_tensor(object); });
    }
  }

 private:
  void read_storages() {
    std::vector<std::string_view> keys;
    keys.reserve(storages_.size());
    for (const auto& [key, record] : storages_) keys.push_back(key);
    std::vector<ChunkRecord> records = state_.locate(keys);
    std::vector<Extent> extents;
    for (size_t i = 0; i < keys.size(); ++i) {
      // No more is read than there was room for, and a part of a record has no CRC.
      const uint64_t counted = storages_[keys[i]].size;
      if (records[i].size > counted) records[i] = {records[i].offset, counted};
      storages_[keys[i]] = records[i];
      extents.push_back({records[i].offset, records[i].size});
    }
    state_.file.fetch(extents);
    for (size_t i = 0; i < keys.size(); ++i) {
      check_record(keys[i], state_.file.at(extents[i]), records[i].crc);
    }
  }

  std::optional<Value> read_tensor(Node object) const {
    const std::optional<TensorView> view = state_.view_of(object);
    if (!view) return std::nullopt;
    std::string elements(byte_count(view->dtype, view->shape), '\0');
    if (!elements.empty()) {
      const ChunkRecord& storage = storages_.at(view->storage_key);
      const uint64_t first = offset_in(storage, *view);
      const Bytes stored = bytes_of(state_.file.at({first, storage.size - view->offset}));
      copy_elements(view->dtype, view->shape, stored.data(), view->strides,
                    reinterpret_cast<std::byte*>(elements.data()), row_major_strides(view->shape));
    }
    return inline_tensor("", name_of(view->dtype), view->shape, std::move(elements));
  }

  const PickledState& state_;
  uint64_t room_;
  std::map<std::string_view, ChunkRecord> storages_;
  std::vector<std::pair<Node, Value*>> waiting_;
};

/// Gives flat names to what a pickle holds, as DCP's planners would for the same state dict.
class Flattener {
 public:
  explicit Flattener(const PickledState& state) : state_(state), values_(state) {}

  Checkpoint run() && {
    size_t leaves = 0;
    count_leaves(state_.pickle.root(), leaves);
    std::string name;
    file_.structure = visit(state_.pickle.root(), name, true);
    std::vector<std::string_view> keys;
    keys.reserve(chunks_.size());
    for (const auto& [chunk, view] : chunks_) keys.push_back(view.storage_key);
    const std::vector<ChunkRecord> storages = state_.locate(keys);
    for (size_t i = 0; i < storages.size(); ++i) {
      const auto& [chunk, view] = chunks_[i];
      chunk->offset = offset_in(storages[i], view);
      if (storages[i].crc != 0) chunk->record = storages[i];
    }
    values_.finish();
    return std::move(file_);
  }

 private:
  /// Whether a tensor can be reached through lists, tuples and dicts.
  bool holds_tensor(Node node) const {
    if (const std::optional<DictView> dict = dict_view_of(node)) {
      for (size_t i = 0; i < dict->size(); ++i) {
        if (holds_tensor(dict->value(i))) return true;
      }
      return false;
    }
    if (node.kind() == Kind::kList || node.kind() == Kind::kTuple) {
      return any_item(node, [&](Node item) { return holds_tensor(item); });
    }
    return state_.view_of(node).has_value();
  }

  /// Whether its parts get names of their own.
  bool is_branch(Node node) const {
    if (node.kind() == Kind::kList) {
      return any_item(node, [&](Node item) { return is_branch(item) || state_.view_of(item); });
    }
    return dict_view_of(node) || (node.kind() == Kind::kTuple && holds_tensor(node));
  }

  static bool any_item(Node container, const std::function<bool(Node)>& test) {
    for (size_t i = 0; i < container.size(); ++i) {
      if (test(container[i])) return true;
    }
    return false;
  }

  /// Refuses too many before any memory is taken for them.
  void count_leaves(Node node, size_t& count) const {
    if (!is_branch(node)) {
      check_entry_count(++count);
    } else if (const std::optional<DictView> dict = dict_view_of(node)) {
      for (size_t i = 0; i < dict->size(); ++i) count_leaves(dict->value(i), count);
    } else {
      for (size_t i = 0; i < node.size(); ++i) count_leaves(node[i], count);
    }
  }

  Value visit(Node node, std::string& name, bool is_root) {
    if (!is_branch(node)) return add_leaf(node, name, is_root);
    const auto child = [&](std::string_view key, Node value) {
      const size_t length = name.size();
      name.append(is_root ? "" : ".").append(key);
      check_name(name);
      Value result = visit(value, name, false);
      name.resize(length);
      return result;
    };
    const std::optional<DictView> dict = dict_view_of(node);
    if (!dict) {
      Value sequence{.kind = node.kind() == Kind::kList ? Value::Kind::kList : Value::Kind::kTuple};
      for (size_t i = 0; i < node.size(); ++i) {
        sequence.items.push_back(child(std::to_string(i), node[i]));
      }
      return sequence;
    }
    Value branch = Value::of(Value::Kind::kDict, std::string(dict->class_name));
    branch.items.reserve(2 * dict->size());
    for (size_t i = 0; i < dict->size(); ++i) {
      const Value& key = branch.items.emplace_back(plain_value_of(dict->key(i)));
      branch.items.push_back(child(key_text(key), dict->value(i)));
    }
    if (dict->attributes) branch.attributes = {plain_value_of(*dict->attributes)};
    return branch;
  }

  Value add_leaf(Node node, const std::string& path, bool is_root) {
    std::optional<TensorView> view = state_.view_of(node);
    const std::string name = unused_name(!is_root ? path : view ? "tensor" : "value");
    if (!view) {
      values_.make(node, file_.values[name].value);
    } else {
      TensorInfo& tensor = file_.index.tensors[name] = {view->dtype, view->shape};
      if (element_count(view->shape) > 0) {
        tensor.chunks = {{Box::whole(view->shape), 0, 0, view->strides}};
        chunks_.emplace_back(tensor.chunks.data(), std::move(*view));
      }
    }
    return Value::of(Value::Kind::kLeaf, name);
  }

  /// Different paths can join to one name, as those of {"a.b": 1, "a": {"b": 2}} do.
  std::string unused_name(const std::string& wanted) {
    name_bytes_ += wanted.size();
    if (name_bytes_ > limits::kJsonBytes) {
      fail(ErrorKind::kInvalidData, "its names together are past the limit of {}",
           format_bytes(limits::kJsonBytes));
    }
    std::string name = wanted;
    while (file_.index.tensors.contains(name) || file_.values.contains(name)) {
      name = fmt::format("{}#{}", wanted, ++repeats_[wanted] + 1);
    }
    return name;
  }

  const PickledState& state_;
  ValueMaker values_;
  Checkpoint file_{.format = Format::kTorchSave};
  std::vector<std::pair<StoredChunk*, TensorView>> chunks_;  ///< They have no offsets yet.
  std::unordered_map<std::string, int> repeats_;
  uint64_t name_bytes_ = 0;
};

}  // namespace

Checkpoint index_state(const PickledState& state) {
  check_expansion(state.pickle);
  return Flattener(state).run();
}

Value state_as_value(const PickledState& state) {
  check_expansion(state.pickle);
  Value value;
  ValueMaker maker(state);
  maker.make(state.pickle.root(), value);
  maker.finish();
  return value;
}

uint64_t offset_in(const ChunkRecord& storage, const TensorView& view) {
  if (storage.size < view.storage_bytes) {
    fail(ErrorKind::kInvalidData, "a storage has {} bytes but its tensor describes {}",
         format_count(storage.size), format_count(view.storage_bytes));
  }
  return storage.offset + view.offset;
}

}  // namespace headrace
