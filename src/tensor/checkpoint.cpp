#include "tensor/checkpoint.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "store/operations.h"
#include "tensor/formats/dcp_metadata.h"
#include "tensor/formats/folder.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/safetensors.h"
#include "tensor/formats/single_file.h"
#include "tensor/formats/structure.h"

namespace headrace {
namespace {

/// In the order of Format.
constexpr auto kFormatNames = std::to_array<std::string_view>({"safetensors", "dcp", "pt"});
/// They mostly wait for the store.
constexpr int kOpeningThreads = 32;

/// Tensor name to file name.
using WeightMap = std::map<std::string, std::string>;

/// Adds one shard's contents to `whole`. Where `weight_map` puts a name in another file, it wins.
void merge_shard(Checkpoint& whole, Checkpoint shard, const std::string& shard_name,
                 const WeightMap& weight_map) {
  Store& store = *whole.location.store;
  const auto object = static_cast<uint32_t>(whole.index.objects.size());
  const ObjectInfo& file = whole.index.objects.emplace_back(shard.index.objects.front());
  if (object == 0) whole.format = shard.format;
  whole.metadata.merge(shard.metadata);
  for (const auto& [name, path] : paths_of(shard.structure)) {
    const auto listed = weight_map.find(name);
    if (listed != weight_map.end() && listed->second != shard_name) continue;
    if (whole.index.tensors.contains(name) || whole.values.contains(name)) {
      fail(ErrorKind::kInvalidData,
           "{}: '{}' is also in another file of this folder; give the URL of one file, or add an "
           "index",
           store.url(file.key), name);
    }
    if (auto tensor = shard.index.tensors.extract(name)) {
      for (StoredChunk& chunk : tensor.mapped().chunks) chunk.object = object;
      whole.index.tensors.insert(std::move(tensor));
    } else {
      whole.values.insert(shard.values.extract(name));
    }
    add_flat_leaf(whole.structure, name);
  }
  check_entry_count(whole.index.tensors.size() + whole.values.size());
}

/// `heads` holds the starts of those files that were read already, by key.
Checkpoint open_shards(const Folder& folder, const std::vector<std::string>& names,
                       const std::vector<ObjectInfo>& objects, const WeightMap& weight_map,
                       std::map<std::string, ReadResult> heads, const IoContext& io) {
  Store& store = *folder.location().store;
  std::vector<ReadRequest> requests;
  for (const ObjectInfo& object : objects) {
    if (!heads.contains(object.key)) requests.push_back(head_request(object));
  }
  for (ReadResult& head : read_many(store, std::move(requests), limits::kJsonBytes, io)) {
    heads[head.object.key] = std::move(head);
  }
  std::vector<Checkpoint> shards(objects.size());
  parallel_for(objects.size(), kOpeningThreads, [&](size_t i) {
    shards[i] = open_single_file(store, std::move(heads.at(objects[i].key)), io);
  });
  if (shards.size() == 1 && weight_map.empty()) return std::move(shards.front());

  Checkpoint whole{folder.location()};
  for (size_t i = 0; i < shards.size(); ++i) {
    merge_shard(whole, std::move(shards[i]), names[i], weight_map);
  }
  whole.files = whole.index.objects;
  for (const auto& [tensor, file] : weight_map) {
    if (!whole.index.tensors.contains(tensor) && !whole.values.contains(tensor)) {
      fail(ErrorKind::kInvalidData,
           "{}: lacks '{}', which the index puts there; are they from different versions of the "
           "model?",
           folder.location().child(file).url(), tensor);
    }
  }
  return whole;
}

Checkpoint open_indexed(const Folder& folder, const std::string& index_name, const IoContext& io) {
  Store& store = *folder.location().store;
  // The shards' headers travel with the index, which saves a round trip.
  std::vector<ReadRequest> requests;
  for (const std::string& name : folder.likely_shards(index_name)) {
    requests.push_back(head_request(folder.files().at(name)));
  }
  requests.push_back({folder.location().child(index_name).key});
  std::vector<ReadResult> results = read_many(store, std::move(requests), limits::kJsonBytes, io);
  const ReadResult index = std::move(results.back());
  results.pop_back();
  std::map<std::string, ReadResult> heads;
  for (ReadResult& head : results) heads[head.object.key] = std::move(head);

  const WeightMap weight_map =
      with_context(store.url(index.object.key), [&] { return parse_shard_index(index.bytes); });
  std::set<std::string> distinct;
  for (const auto& [tensor, file] : weight_map) distinct.insert(file);
  const std::vector<std::string> names(distinct.begin(), distinct.end());
  Checkpoint whole = open_shards(folder, names, folder.require(names, index_name, io), weight_map,
                                 std::move(heads), io);
  whole.files.push_back(index.object);
  return whole;
}

Checkpoint open_entry_points(const Folder& folder, const std::vector<std::string>& names,
                             const IoContext& io) {
  if (names.front() == kDcpMetadataName) return open_dcp(folder, io);
  if (names.front().ends_with(kIndexSuffix)) return open_indexed(folder, names.front(), io);
  return open_shards(folder, names, folder.require(names, "", io), {}, {}, io);
}

/// Unset when there is no such file.
std::optional<Checkpoint> open_as_file(const Location& location, const IoContext& io) {
  if (location.key == location.folder()) return std::nullopt;
  ReadResult head;
  try {
    head = read_bytes(*location.store, head_request({location.key}), limits::kJsonBytes, io);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kNotFound) throw;
    return std::nullopt;
  }
  return open_single_file(*location.store, std::move(head), io);
}

Checkpoint open_location_in_any_format(const Location& location, const IoContext& io) {
  const size_t name_start = location.key.rfind('/') + 1;
  const std::string name = location.key.substr(name_start);
  if (name.ends_with(kIndexSuffix) || name == kDcpMetadataName) {
    const Folder parent({location.store, location.key.substr(0, name_start)}, io);
    return open_entry_points(parent, {name}, io);
  }
  // The name only decides which to try first.
  const bool file_first = has_checkpoint_suffix(name);
  if (file_first) {
    if (std::optional<Checkpoint> file = open_as_file(location, io)) return std::move(*file);
  }
  const Folder folder(location, io);
  const std::vector<std::string> names = folder.entry_points();
  if (!names.empty()) return open_entry_points(folder, names, io);
  if (!file_first) {
    if (std::optional<Checkpoint> file = open_as_file(location, io)) return std::move(*file);
  }
  folder.fail_no_checkpoint();
}

}  // namespace

std::string_view name_of(Format format) { return kFormatNames[static_cast<size_t>(format)]; }

Format parse_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormatNames, lowercase(trim(name)));
  if (found == kFormatNames.end()) {
    fail(ErrorKind::kUsage, "unknown format '{}'; {}", name,
         suggestion(name, {kFormatNames.begin(), kFormatNames.end()}));
  }
  return static_cast<Format>(found - kFormatNames.begin());
}

Checkpoint open_checkpoint(const Location& location, const IoContext& io) {
  Checkpoint checkpoint = open_location_in_any_format(location, io);
  checkpoint.location = location;
  return checkpoint;
}

}  // namespace headrace
