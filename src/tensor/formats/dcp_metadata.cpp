#include "tensor/formats/dcp_metadata.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "store/operations.h"
#include "tensor/formats/dcp_integer_keys.h"
#include "tensor/formats/dcp_safetensors.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/pickle.h"
#include "tensor/formats/torch_types.h"

namespace headrace {
namespace {

using Kind = Pickle::Kind;
using Node = Pickle::Node;

bool is_dcp_object(Node node, std::string_view class_name) {
  const std::string_view name = node.name();
  return node.kind() == Kind::kObject && name.starts_with(kDcpModule) &&
         name.substr(kDcpModule.size()) == class_name;
}

Node required(Node object, std::string_view key) {
  const std::optional<Node> value = object.attribute(key);
  if (!value) fail(ErrorKind::kInvalidData, "a {} lacks its {}", object.name(), key);
  return *value;
}

void check_chunk_count(size_t count) {
  if (count > limits::kChunks) {
    fail(ErrorKind::kInvalidData, "past the limit of {} chunks in one checkpoint",
         format_count(limits::kChunks));
  }
}

/// Reads the graph of one Metadata object. It may share any part any number of times, so the
/// reader charges for all that it copies or compares.
class MetadataReader {
 public:
  DcpMetadata run(const Pickle& pickle) && {
    room_ = limits::kExpansionBytes + 8 * pickle.byte_size();
    const Node root = pickle.root();
    if (!is_dcp_object(root, "Metadata")) {
      fail(ErrorKind::kInvalidData, "it is not the metadata of a DCP checkpoint");
    }
    const Node items = required(root, "storage_data");
    read_storage(items);
    read_paths(root.attribute("planner_data"));
    const Node entries = required(root, "state_dict_metadata");
    check_entry_count(entries.size() / 2);
    for (size_t i = 0; i < entries.size(); i += 2) {
      const std::string name(name_in(entries[i]));
      with_context("'" + name + "'", [&] { read_entry(name, entries[i + 1], items); });
    }
    return std::move(metadata_);
  }

 private:
  void charge(uint64_t bytes) {
    if (bytes > room_) fail(ErrorKind::kInvalidData, "its pickle expands far past its own size");
    room_ -= bytes;
  }

  std::string_view name_in(Node node) {
    check_name(node.text());
    charge(node.text().size());
    return node.text();
  }

  Shape shape_in(Node node) {
    Shape shape = shape_of(node);
    charge(sizeof(Shape) + sizeof(int64_t) * shape.size());
    return shape;
  }

  /// Sorts the items by name only, so that the look-up of one tensor's chunks stays small.
  void read_storage(Node items) {
    check_chunk_count(items.size() / 2);
    for (size_t i = 0; i < items.size(); i += 2) {
      const std::string_view name = required(items[i], "fqn").text();
      charge(name.size() / 8);
      item_positions_[name].push_back(i);
      check_entry_count(item_positions_.size());
    }
  }

  /// Where each chunk of a tensor is stored, by origin. That of a plain value or scalar is empty.
  using Places = std::map<Shape, Node>;

  Places places_of(std::string_view name, Node items) {
    Places places;
    for (const uint32_t i : item_positions_[name]) {
      const std::optional<Node> origin = items[i].attribute("offset");
      places.insert_or_assign(origin ? shape_in(*origin) : Shape(), items[i + 1]);
    }
    return places;
  }

  /// A custom planner may keep anything here; whatever is not a path is passed over.
  void read_paths(const std::optional<Node>& paths) {
    if (!paths || paths->kind() != Kind::kDict) return;
    check_entry_count(paths->size() / 2);
    for (size_t i = 0; i < paths->size(); i += 2) {
      if ((*paths)[i].kind() == Kind::kString && (*paths)[i + 1].kind() == Kind::kTuple) {
        paths_.insert_or_assign(name_in((*paths)[i]), (*paths)[i + 1]);
      }
    }
  }

  Path path_of(const std::string& name) {
    const auto found = paths_.find(name);
    if (found == paths_.end() || found->second.size() == 0) return {name};
    Path path;
    for (size_t i = 0; i < found->second.size(); ++i) {
      const Node step = found->second[i];
      charge(sizeof(int64_t));
      if (step.kind() == Kind::kString) {
        path.emplace_back(std::string(name_in(step)));
      } else if (step.kind() == Kind::kInt && i > 0) {
        path.emplace_back(step.integer());
      } else {
        return {name};
      }
    }
    return path;
  }

  StoredValue find_item(const Places& places, const Shape& origin) {
    const auto found = places.find(origin);
    if (found == places.end()) fail(ErrorKind::kInvalidData, "no file is named for it");
    const Node info = found->second;
    if (info.name() != kDcpStorageInfo) {
      fail(ErrorKind::kInvalidData,
           "a custom storage writer saved it (as {}); use the reader that goes with that writer",
           class_name_of(info));
    }
    const std::string_view file = required(info, "relative_path").text();
    charge(file.size() / 8);
    const auto [position, added] = file_positions_.emplace(file, metadata_.files.size());
    if (added) {
      check_name(file);
      charge(file.size());
      check_relative_path(metadata_.files.emplace_back(file));
    }
    const int64_t offset = required(info, "offset").integer();
    const int64_t length = required(info, "length").integer();
    if (offset < 0 || length <= 0) fail(ErrorKind::kInvalidData, "its place in a file is invalid");
    return {{},
            position->second,
            static_cast<uint64_t>(offset),
            static_cast<uint64_t>(length),
            is_compressed(info)};
  }

  static bool is_compressed(Node info) {
    const std::optional<Node> transforms = info.attribute("transform_descriptors");
    if (!transforms || transforms->size() == 0) return false;
    for (size_t i = 0; i < transforms->size(); ++i) {
      const std::string_view transform = (*transforms)[i].text();
      if (i > 0 || (transform != "stream.zstd/1" && !transform.starts_with("stream.zstd/1."))) {
        fail(ErrorKind::kInvalidData, "it was saved through '{}'; only one zstd stream is known",
             printable(transform.substr(0, limits::kNameBytes)));
      }
    }
    return true;
  }

  void read_entry(const std::string& name, Node entry, Node items) {
    if (metadata_.tensors.contains(name) || metadata_.values.contains(name)) {
      fail(ErrorKind::kInvalidData, "it is listed twice");
    }
    metadata_.paths.emplace_back(name, path_of(name));
    const Places places = places_of(name, items);
    if (is_dcp_object(entry, "BytesStorageMetadata")) {
      metadata_.values.emplace(name, find_item(places, {}));
      return;
    }
    const Node properties = required(entry, "properties");
    const std::string_view dtype_name = properties.state().kind() == Kind::kTuple
                                            ? properties.state()[0].name()
                                            : required(properties, "dtype").name();
    if (const std::optional<DType> dtype = dtype_from_torch_name(dtype_name)) {
      metadata_.tensors.emplace(name, read_tensor(*dtype, entry, places));
      return;
    }
    // The rest of the checkpoint can still be read, and its files are still a part of it.
    for (const auto& [origin, place] : places) find_item(places, origin);
    metadata_.values[name].value =
        Value::of(Value::Kind::kUnknown, fmt::format("torch.Tensor (of {})", dtype_name));
  }

  TensorInfo read_tensor(DType dtype, Node entry, const Places& places) {
    TensorInfo tensor{dtype, from_torch_counts(dtype, shape_in(required(entry, "size")))};
    byte_count(tensor.dtype, tensor.shape);

    const Node chunks = required(entry, "chunks");
    check_chunk_count(chunk_count_ += chunks.size());
    charge(chunks.size() * sizeof(StoredChunk));
    tensor.chunks.reserve(chunks.size());
    for (size_t i = 0; i < chunks.size(); ++i) {
      Box box{shape_in(required(chunks[i], "offsets")),
              from_torch_counts(dtype, shape_in(required(chunks[i], "sizes")))};
      if (element_count(box.shape) == 0) continue;
      const StoredValue item = find_item(places, box.origin);
      // A packed scalar gains a dimension.
      box.origin = box.origin.empty() ? Shape(box.shape.size())
                                      : from_torch_counts(dtype, std::move(box.origin));
      tensor.chunks.push_back(
          {std::move(box), item.object, item.offset, {}, item.archive_size, item.compressed});
    }
    return tensor;
  }

  DcpMetadata metadata_;
  uint64_t room_ = 0;
  size_t chunk_count_ = 0;
  std::unordered_map<std::string_view, std::vector<uint32_t>> item_positions_;
  std::unordered_map<std::string_view, Node> paths_;
  std::unordered_map<std::string_view, uint32_t> file_positions_;
};

bool lies_inside(const Box& box, const Shape& shape) {
  if (box.origin.size() != shape.size() || box.shape.size() != shape.size()) return false;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (box.origin[d] < 0 || box.shape[d] > shape[d] - box.origin[d]) return false;
  }
  return true;
}

constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;

/// The volume of a box after each axis has been stretched at random, modulo a prime. Boxes that
/// tile a tensor add up to its volume under any stretch; any others do so by a chance of 2^-55.
uint64_t stretched_volume(const Box& box) {
  static const uint64_t seed = hash_text(random_token());
  uint64_t volume = 1;
  for (size_t d = 0; d < box.shape.size(); ++d) {
    const auto stretch = [&](int64_t position) { return mix(mix(seed, d), position) % kPrime; };
    const uint64_t side = kPrime + stretch(box.origin[d] + box.shape[d]) - stretch(box.origin[d]);
    volume = static_cast<uint64_t>(static_cast<__uint128_t>(volume) * side % kPrime);
  }
  return volume;
}

/// Gigabytes that are no pickle are refused by their first bytes.
void check_start_of_large_metadata(const Folder& folder, const IoContext& io) {
  const auto listed = folder.files().find(kDcpMetadataName);
  if (listed == folder.files().end()) return;
  const ObjectInfo& object = listed->second;
  if (object.size < limits::kPickleBytes || object.size > limits::kDcpMetadataBytes) return;
  Store& store = *folder.location().store;
  const ReadResult head = read_bytes(store, {object.key, 0, kMiB}, kMiB, io);
  with_context(store.url(object.key), [&] {
    try {
      const Pickle whole(head.bytes);
    } catch (const PickleEndsEarly&) {
      return;
    }
  });
}

}  // namespace

DcpMetadata parse_dcp_metadata(std::string_view bytes) {
  return MetadataReader().run(Pickle(bytes, Pickle::Allowance::kGrowing));
}

void check_tiling(const DcpMetadata& metadata) {
  for (const auto& [name, tensor] : metadata.tensors) {
    uint64_t volume = 0;
    for (const StoredChunk& chunk : tensor.chunks) {
      if (!lies_inside(chunk.box, tensor.shape)) {
        fail(ErrorKind::kInvalidData, "tensor '{}' of shape {} has a chunk of shape {} at {}", name,
             format_shape(tensor.shape), format_shape(chunk.box.shape),
             format_shape(chunk.box.origin));
      }
      volume = (volume + stretched_volume(chunk.box)) % kPrime;
    }
    if (volume != stretched_volume(Box::whole(tensor.shape))) {
      fail(ErrorKind::kInvalidData,
           "the chunks of tensor '{}' overlap or leave a gap; did every rank save its part?", name);
    }
  }
}

Checkpoint open_dcp(const Folder& folder, const IoContext& io) {
  const Location location = folder.location().child(kDcpMetadataName);
  check_start_of_large_metadata(folder, io);
  const ReadResult file =
      read_bytes(*location.store, {location.key}, limits::kDcpMetadataBytes, io);
  Checkpoint checkpoint{folder.location(), Format::kDcp};
  DcpMetadata metadata;
  with_context(location.url(), [&] {
    metadata = parse_dcp_metadata(file.bytes);
    check_tiling(metadata);
    checkpoint.structure = structure_of(metadata.paths);
  });
  checkpoint.index = {folder.require(metadata.files, kDcpMetadataName, io),
                      std::move(metadata.tensors)};
  checkpoint.values = std::move(metadata.values);
  checkpoint.files = checkpoint.index.objects;
  checkpoint.files.push_back(file.object);

  const auto check_present = [&](const auto& item) {
    if (item.archive_size == 0) return;
    const ObjectInfo& object = checkpoint.index.objects[item.object];
    if (item.offset + item.archive_size > object.size) {
      fail(
          ErrorKind::kInvalidData,
          "{}: has {} bytes but the metadata describes {} or more; it is cut off, so copy it again",
          location.store->url(object.key), format_count(object.size),
          format_count(item.offset + item.archive_size));
    }
  };
  for (const auto& [name, value] : checkpoint.values) check_present(value);
  for (const auto& [name, tensor] : checkpoint.index.tensors) {
    std::ranges::for_each(tensor.chunks, check_present);
  }
  locate_safetensors_chunks(checkpoint, io);
  restore_integer_keys(checkpoint, io);
  return checkpoint;
}

}  // namespace headrace
