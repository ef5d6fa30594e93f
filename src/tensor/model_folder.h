#pragma once

#include <span>
#include <string>
#include <vector>

#include "tensor/save.h"

// A folder of weights as transformers saves it: model.safetensors, or numbered shards and an index.
// One process plans, any number write shards, and one publishes.
namespace headrace {

struct ModelTensor {
  std::string name;
  uint64_t bytes = 0;
};

struct ModelShard {
  std::string file;
  std::vector<std::string> tensors;
  uint64_t bytes = 0;
};

struct ModelPlan {
  std::vector<ModelShard> shards;
  bool replaces = false;  ///< Whether the folder holds weights already.
};

/// Cuts `tensors`, in order, into shards; one that is larger than a shard gets its own. Throws if
/// the folder holds weights that this save may not replace. No shard takes the name of a file that
/// is there, so that an old index never names a new shard.
ModelPlan plan_model(const Location& folder, std::span<const ModelTensor> tensors,
                     uint64_t max_shard_bytes, const SaveOptions& options, const IoContext& io);

/// `state` holds the shard's tensors.
void write_model_shard(const Location& folder, const std::string& file, const State& state,
                       const SaveOptions& options, const IoContext& io);

/// Once all shards are written: makes them the folder's weights in one step, and then removes the
/// files of those that they replace.
void publish_model(const Location& folder, const ModelPlan& plan, const SaveOptions& options,
                   const IoContext& io);

/// Removes, as far as it can, shards that this process has written for a save that has failed.
void discard_model_shards(const Location& folder, std::span<const std::string> files);

}  // namespace headrace
