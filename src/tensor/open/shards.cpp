#include "tensor/open/shards.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/parallel.h"
#include "tensor/formats/dcp_metadata.h"
#include "tensor/formats/limits.h"
#include "tensor/formats/safetensors.h"
#include "tensor/formats/single_file.h"
#include "tensor/formats/structure.h"
#include "tensor/formats/torch_types.h"
#include "tensor/open/file_names.h"

namespace headrace {
namespace {

/// They mostly wait for the store.
constexpr int kOpeningThreads = 32;

std::vector<Checkpoint> open_each(Store& store, const std::vector<ObjectInfo>& objects,
                                  std::map<std::string, ReadResult> heads, const IoContext& io) {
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
  return shards;
}

bool holds(const Checkpoint& checkpoint, std::string_view name) {
  return checkpoint.index.tensors.contains(name) || checkpoint.values.contains(name);
}

/// Joins files into one checkpoint of flat names.
class ShardJoiner {
 public:
  explicit ShardJoiner(const Location& folder) : whole_{folder} {}

  bool repeats_a_name(const Checkpoint& shard) const {
    const auto is_taken = [&](const auto& entry) { return holds(whole_, entry.first); };
    return std::ranges::any_of(shard.index.tensors, is_taken) ||
           std::ranges::any_of(shard.values, is_taken);
  }

  /// Adds the tensors and values that `wanted` accepts.
  template <typename Wanted>
  void add(Checkpoint shard, const Wanted& wanted) {
    const uint32_t object = add_file(shard);
    for (const auto& [name, path] : paths_of(shard.structure)) {
      if (!wanted(name)) continue;
      if (holds(whole_, name)) fail_repeated(name);
      if (auto tensor = shard.index.tensors.extract(name)) {
        for (StoredChunk& chunk : tensor.mapped().chunks) chunk.object = object;
        whole_.index.tensors.insert(std::move(tensor));
      } else {
        whole_.values.insert(shard.values.extract(name)).position->second.object = object;
      }
      add_flat_leaf(whole_.structure, name);
    }
    check_entry_count(whole_.index.tensors.size() + whole_.values.size());
  }

  void add(Checkpoint shard) {
    add(std::move(shard), [](const std::string& /*name*/) { return true; });
  }

  /// Adds one rank's file, whose tensors are boxes of larger ones.
  void add_pieces(Checkpoint shard) {
    const std::string info = shard.metadata.at(std::string(kShardingInfoKey));
    const uint32_t object = add_file(shard);
    with_context(last_url(), [&] {
      const std::map<std::string, Shape> origins = parse_saved_offsets(info);
      for (const auto& [name, path] : paths_of(shard.structure)) {
        const auto origin = origins.find(name);
        if (origin == origins.end()) {
          fail(ErrorKind::kInvalidData, "its {} does not place '{}'", kShardingInfoKey, name);
        }
        add_piece(name, std::move(shard.index.tensors.at(name)), origin->second, object);
      }
    });
    check_entry_count(whole_.index.tensors.size());
  }

  void check_pieces() {
    DcpMetadata pieces{.tensors = std::move(whole_.index.tensors)};
    try {
      check_tiling(pieces);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {} The folder must hold the files of every rank, from one save only",
           whole_.location.url(), error.what());
    }
    whole_.index.tensors = std::move(pieces.tensors);
  }

  Checkpoint finish() && {
    // It speaks of one file, and would mislead the readers of a converted copy.
    whole_.metadata.erase(std::string(kShardingInfoKey));
    whole_.files = whole_.index.objects;
    return std::move(whole_);
  }

 private:
  uint32_t add_file(Checkpoint& shard) {
    if (whole_.index.objects.empty()) whole_.format = shard.format;
    whole_.index.objects.push_back(shard.index.objects.front());
    whole_.metadata.merge(shard.metadata);
    return static_cast<uint32_t>(whole_.index.objects.size() - 1);
  }

  std::string last_url() const {
    return whole_.location.store->url(whole_.index.objects.back().key);
  }

  [[noreturn]] void fail_repeated(const std::string& name) const {
    fail(ErrorKind::kInvalidData,
         "{}: '{}' is also in another file of this folder. If the files are separate checkpoints, "
         "choose a variant or name one file or index; if ranks saved them, each holds only a part, "
         "and their own code must join them",
         last_url(), name);
  }

  /// No file gives a tensor's whole shape, so it reaches as far as its pieces do.
  void add_piece(const std::string& name, TensorInfo piece, const Shape& torch_origin,
                 uint32_t object) {
    const size_t dimensions = piece.shape.size();
    const auto [entry, added] =
        whole_.index.tensors.try_emplace(name, TensorInfo{piece.dtype, Shape(dimensions)});
    if (added) add_flat_leaf(whole_.structure, name);
    TensorInfo& tensor = entry->second;
    if (piece.dtype != tensor.dtype || dimensions != tensor.shape.size() ||
        dimensions != torch_origin.size()) {
      fail(ErrorKind::kInvalidData,
           "'{}' is {} {} at {}, which does not fit its other pieces; are they from one save?",
           name, name_of(piece.dtype), format_shape(piece.shape), format_shape(torch_origin));
    }
    const Shape origin = from_torch_counts(piece.dtype, torch_origin);
    for (size_t d = 0; d < dimensions; ++d) {
      int64_t end = 0;
      if (__builtin_add_overflow(origin[d], piece.shape[d], &end)) {
        fail(ErrorKind::kInvalidData, "'{}' is placed past 2^63", name);
      }
      tensor.shape[d] = std::max(tensor.shape[d], end);
    }
    byte_count(tensor.dtype, tensor.shape);
    for (StoredChunk& chunk : piece.chunks) {
      chunk.box.origin = origin;
      chunk.object = object;
      tensor.chunks.push_back(std::move(chunk));
    }
  }

  Checkpoint whole_;
};

void check_no_shard_is_missing(const Folder& folder, const std::vector<std::string>& set) {
  if (const std::optional<std::string> missing = missing_shard(set)) {
    fail(ErrorKind::kNotFound, "{}: this shard is missing; copy the whole model again",
         folder.location().child(*missing).url());
  }
}

bool holds_pieces(const Checkpoint& shard) {
  return shard.metadata.contains(std::string(kShardingInfoKey));
}

}  // namespace

ShardIndex::ShardIndex(const Folder& folder, const EntryPoint& entry, const IoContext& io)
    : folder_(folder), io_(io), name_(entry.names.front()) {
  Store& store = *folder.location().store;
  std::vector<ReadRequest> requests;
  requests.reserve(entry.others.size() + 1);
  for (const std::string& name : entry.others) {
    requests.push_back(head_request(folder.files().at(name)));
  }
  requests.push_back({folder.location().child(name_).key});
  std::vector<ReadResult> results = read_many(store, std::move(requests), limits::kJsonBytes, io);
  const ReadResult index = std::move(results.back());
  results.pop_back();
  for (ReadResult& head : results) heads_[head.object.key] = std::move(head);

  object_ = index.object;
  weight_map_ =
      with_context(store.url(object_.key), [&] { return parse_shard_index(index.bytes); });
  std::set<std::string> distinct;
  for (const auto& [tensor, file] : weight_map_) distinct.insert(file);
  shard_names_.assign(distinct.begin(), distinct.end());
}

bool ShardIndex::is_stale() const {
  return std::ranges::none_of(folder_.find(shard_names_, name_, io_),
                              [](const auto& object) { return object.has_value(); });
}

bool ShardIndex::describes(const Checkpoint& checkpoint) const {
  return std::ranges::all_of(weight_map_,
                             [&](const auto& entry) { return holds(checkpoint, entry.first); });
}

Checkpoint ShardIndex::open() && {
  std::vector<Checkpoint> shards = open_each(
      *folder_.location().store, folder_.require(shard_names_, name_, io_), std::move(heads_), io_);
  std::map<std::string_view, size_t> owners;
  for (const auto& [tensor, file] : weight_map_) {
    const size_t shard = std::ranges::lower_bound(shard_names_, file) - shard_names_.begin();
    if (holds(shards[shard], tensor)) owners.emplace_hint(owners.end(), tensor, shard);
  }
  ShardJoiner joiner(folder_.location());
  for (size_t i = 0; i < shards.size(); ++i) {
    joiner.add(std::move(shards[i]), [&](const std::string& name) {
      const auto owner = owners.find(name);
      return owner == owners.end() || owner->second == i;
    });
  }
  Checkpoint whole = std::move(joiner).finish();
  whole.files.push_back(object_);
  std::vector<std::string> absent;
  for (const auto& [tensor, file] : weight_map_) {
    if (!holds(whole, tensor)) absent.push_back(tensor);
  }
  if (!absent.empty()) {
    log_at(LogLevel::kWarning, "{}: names tensors that none of its shards holds: {}",
           folder_.location().child(name_).url(), some_of(std::move(absent)));
  }
  return whole;
}

Checkpoint open_files(const Folder& folder, const EntryPoint& entry, const IoContext& io) {
  const auto open_named = [&](const std::vector<std::string>& names) {
    return open_each(*folder.location().store, folder.require(names, "", io), {}, io);
  };
  if (entry.kind == EntryPoint::Kind::kFile) return std::move(open_named(entry.names).front());
  for (const auto& set : numbered_sets(entry.names)) check_no_shard_is_missing(folder, set);
  std::vector<Checkpoint> shards = open_named(entry.names);

  ShardJoiner joiner(folder.location());
  if (std::ranges::all_of(shards, holds_pieces)) {
    for (Checkpoint& shard : shards) joiner.add_pieces(std::move(shard));
    joiner.check_pieces();
  } else if (shards.size() == 1 && entry.others.empty()) {
    return std::move(shards.front());
  } else {
    for (Checkpoint& shard : shards) joiner.add(std::move(shard));
  }
  for (const std::vector<std::string>& set : numbered_sets(entry.others)) {
    std::vector<Checkpoint> others = open_named(set);
    if (std::ranges::any_of(others, [&](auto& other) { return joiner.repeats_a_name(other); })) {
      continue;
    }
    check_no_shard_is_missing(folder, set);
    for (Checkpoint& other : others) joiner.add(std::move(other));
  }
  return std::move(joiner).finish();
}

}  // namespace headrace
