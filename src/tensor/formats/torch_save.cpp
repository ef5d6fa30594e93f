#include "tensor/formats/torch_save.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/units.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/plain_values.h"
#include "tensor/formats/row_major.h"
#include "tensor/formats/structure.h"
#include "tensor/formats/zip.h"
#include "tensor/formats/zip_layout.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

void check_byte_order(std::string_view order) {
  if (order != "little") {
    fail(ErrorKind::kInvalidData,
         "it was saved on a big-endian machine; load it with torch.load and save it again");
  }
}

std::string_view read_pickle(ZipArchive& archive, SparseObject& bytes) {
  if (archive.contains("constants.pkl")) {
    fail(ErrorKind::kInvalidData,
         "this is a TorchScript program; save torch.jit.load(FILE).state_dict() instead");
  }
  std::vector<std::string> names = {std::string(kPickleRecord)};
  if (archive.contains(kByteOrderRecord)) names.emplace_back(kByteOrderRecord);
  const std::vector<ChunkRecord> records = archive.locate(names);
  std::vector<Extent> extents;
  for (const ChunkRecord& record : records) {
    if (record.size > limits::kPickleBytes) {
      fail(ErrorKind::kInvalidData, "its pickle is past the limit of {} MiB",
           limits::kPickleBytes / kMiB);
    }
    extents.push_back({record.offset, record.size});
  }
  bytes.fetch(extents);
  for (size_t i = 0; i < names.size(); ++i) {
    check_record(names[i], bytes.at(extents[i]), records[i].crc);
  }
  if (extents.size() > 1) check_byte_order(bytes.at(extents.back()));
  return bytes.at(extents.front());
}

std::string storage_record(const TensorView& view) {
  check_name(view.storage_key);
  return std::string(kStorageFolder).append(view.storage_key);
}

/// Where the view's first element lies, given where its storage does.
uint64_t offset_in(const ChunkRecord& storage, uint64_t storage_bytes, uint64_t offset) {
  if (storage.size < storage_bytes) {
    fail(ErrorKind::kInvalidData, "a storage has {} bytes but its tensor describes {}",
         format_count(storage.size), format_count(storage_bytes));
  }
  return storage.offset + offset;
}

/// Gives flat names to what a pickle holds, as DCP's planners would for the same state dict.
class Flattener {
 public:
  Checkpoint run(Node root, ZipArchive& archive) && {
    size_t leaves = 0;
    count_leaves(root, leaves);
    std::string name;
    file_.structure = visit(root, name, true);
    const std::vector<ChunkRecord> storages = archive.locate(storage_records_);
    for (size_t i = 0; i < storages.size(); ++i) {
      const auto [chunk, storage_bytes] = chunks_[i];
      chunk->offset = offset_in(storages[i], storage_bytes, chunk->offset);
      chunk->record = storages[i];
    }
    return std::move(file_);
  }

 private:
  /// Whether a tensor can be reached through lists, tuples and dicts.
  static bool holds_tensor(Node node) {
    if (const std::optional<DictView> dict = dict_view_of(node)) {
      return dict->items && any_item(*dict->items, holds_tensor);
    }
    if (node.kind() == Kind::kList || node.kind() == Kind::kTuple) {
      return any_item(node, holds_tensor);
    }
    return tensor_view_of(node).has_value();
  }

  /// Whether its parts get names of their own.
  static bool is_branch(Node node) {
    if (node.kind() == Kind::kList) {
      return any_item(node, [](Node item) { return is_branch(item) || tensor_view_of(item); });
    }
    return dict_view_of(node) || (node.kind() == Kind::kTuple && holds_tensor(node));
  }

  static bool any_item(Node container, bool (*test)(Node)) {
    for (size_t i = 0; i < container.size(); ++i) {
      if (test(container[i])) return true;
    }
    return false;
  }

  /// Refuses too many before any memory is taken for them.
  static void count_leaves(Node node, size_t& count) {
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
    const std::optional<TensorView> view = tensor_view_of(node);
    const std::string name = unused_name(!is_root ? path : view ? "tensor" : "value");
    if (!view) {
      file_.values[name].value = plain_value_of(node);
    } else {
      TensorInfo& tensor = file_.index.tensors[name] = {view->dtype, view->shape};
      if (element_count(view->shape) > 0) {
        tensor.chunks = {{Box::whole(view->shape), 0, view->offset, view->strides}};
        chunks_.emplace_back(tensor.chunks.data(), view->storage_bytes);
        storage_records_.push_back(storage_record(*view));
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

  Checkpoint file_{.format = Format::kTorchSave};
  /// Chunks whose offsets still count from their storage, with that storage's size and record.
  std::vector<std::pair<StoredChunk*, uint64_t>> chunks_;
  std::vector<std::string> storage_records_;
  std::unordered_map<std::string, int> repeats_;
  uint64_t name_bytes_ = 0;
};

TensorView only_tensor_in(const Pickle& pickle) {
  std::optional<TensorView> view = tensor_view_of(pickle.root());
  if (!view) {
    fail(ErrorKind::kInvalidData, "it is not a dense tensor but a {}",
         class_name_of(pickle.root()));
  }
  return std::move(*view);
}

}  // namespace

Checkpoint parse_torch_save(SparseObject& bytes) {
  ZipArchive archive(bytes);
  const Pickle pickle(read_pickle(archive, bytes));
  check_expansion(pickle.root(), expansion_limit(pickle.byte_size()));
  return Flattener().run(pickle.root(), archive);
}

Checkpoint open_torch_save(Store& store, ReadResult head, const IoContext& io) {
  const ObjectInfo& object = head.object;
  // The directory is shorter than the pickle, which comes first. Where that is not all here yet,
  // more of the start travels with the end.
  const std::vector<LeadingRecord> records = leading_records(head.bytes);
  const uint64_t have = head.bytes.size();
  const uint64_t pickle_end = records.size() > 2
                                  ? records[1].data_offset
                                  : std::clamp(object.size / 1024, 4 * have, 4 * kMiB + 4 * have);
  const uint64_t guess = std::min(pickle_end + kKiB, object.size);
  SparseObject bytes(store, {&object, {0, object.size}}, std::move(head.bytes), io);
  bytes.fetch({{0, records.size() > 2 ? have : guess}, {object.size - guess, guess}});
  Checkpoint file = with_context(store.url(object.key), [&] { return parse_torch_save(bytes); });
  file.files = file.index.objects = {object};
  return file;
}

std::optional<ArchivedTensor> peek_archived_tensor(std::string_view head, uint64_t archive_size) {
  const std::vector<LeadingRecord> records = leading_records(head);
  const auto find = [&](std::string_view name) {
    const auto found = std::ranges::find(records, name, &LeadingRecord::name);
    return found == records.end() ? LeadingRecord() : *found;
  };
  const LeadingRecord pickled = find(kPickleRecord);
  if (!pickled.data) return std::nullopt;
  for (const LeadingRecord& record : records) {
    if (record.data && !record.name.starts_with(kStorageFolder)) {
      check_record(record.name, *record.data, record.crc);
    }
  }
  const Pickle pickle(*pickled.data);
  const TensorView view = only_tensor_in(pickle);
  const LeadingRecord storage = find(storage_record(view));
  if (storage.data_offset == 0 || storage.data_offset > archive_size) return std::nullopt;
  check_byte_order(find(kByteOrderRecord).data.value_or("little"));
  ChunkRecord record{storage.data_offset, view.storage_bytes, 0, true};
  if (storage.data && storage.data->size() >= view.storage_bytes) {
    record = {storage.data_offset, storage.data->size(), storage.crc};
  } else if (record.offset + record.size + zip::kEndBytes > archive_size) {
    return std::nullopt;
  }
  return ArchivedTensor{view.dtype, view.shape, view.strides, record.offset + view.offset, record};
}

ArchivedTensor parse_archived_tensor(SparseObject& bytes) {
  ZipArchive archive(bytes);
  const Pickle pickle(read_pickle(archive, bytes));
  const TensorView view = only_tensor_in(pickle);
  const ChunkRecord storage = archive.locate({storage_record(view)}).front();
  return {view.dtype, view.shape, view.strides, offset_in(storage, view.storage_bytes, view.offset),
          storage};
}

Value parse_archived_value(std::string_view bytes) {
  SparseObject whole(bytes_of(bytes));
  ZipArchive archive(whole);
  const Pickle pickle(read_pickle(archive, whole));
  check_expansion(pickle.root(), expansion_limit(pickle.byte_size()));
  uint64_t room = limits::kExpansionBytes + whole.size();
  return plain_value_of(pickle.root(), [&](const TensorView& view) {
    // Even an empty tensor takes room, for its shape.
    const uint64_t size = byte_count(view.dtype, view.shape);
    const uint64_t cost = size + view.shape.size() * sizeof(Value);
    if (cost > room) fail(ErrorKind::kInvalidData, "its tensors expand far past their stored size");
    room -= cost;
    std::string elements(size, '\0');
    if (size == 0) return elements;
    const ChunkRecord storage = archive.locate({storage_record(view)}).front();
    const uint64_t first = offset_in(storage, view.storage_bytes, view.offset);
    copy_elements(view.dtype, view.shape, bytes_of(whole.at({first, 1})).data(), view.strides,
                  reinterpret_cast<std::byte*>(elements.data()), row_major_strides(view.shape));
    return elements;
  });
}

}  // namespace headrace
