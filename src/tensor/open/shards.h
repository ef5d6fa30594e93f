#pragma once

#include <map>
#include <string>

#include "store/operations.h"
#include "tensor/checkpoint.h"
#include "tensor/open/entry_points.h"

// Checkpoints in several safetensors or torch.save files.
namespace headrace {

class ShardIndex {
 public:
  /// Reads the index and, in the same round trip, the headers of its likely shards.
  ShardIndex(const Folder& folder, const EntryPoint& entry, const IoContext& io);

  /// Whether every file that it names is gone.
  bool is_stale() const;
  /// Whether `checkpoint` has every tensor that it names.
  bool describes(const Checkpoint& checkpoint) const;

  /// Gives what the shards hold, as transformers does: the index only chooses between copies of a
  /// tensor. Throws if a shard is missing.
  Checkpoint open() &&;

 private:
  const Folder& folder_;
  const IoContext& io_;
  std::string name_;
  ObjectInfo object_;
  std::map<std::string, std::string> weight_map_;
  std::vector<std::string> shard_names_;
  /// The starts of the files that were read already, by key.
  std::map<std::string, ReadResult> heads_;
};

/// Opens an entry point of kFile or kLooseFiles. Pieces of a tensor that ranks saved are joined.
Checkpoint open_files(const Folder& folder, const EntryPoint& entry, const IoContext& io);

}  // namespace headrace
