#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/checkpoint.h"

// What the names of a checkpoint's files say, by the conventions of transformers and diffusers.
namespace headrace {

inline constexpr std::string_view kSafetensorsName = "model.safetensors";
inline constexpr std::string_view kTorchSaveName = "pytorch_model.bin";

/// The format whose files usually end as `name` does, if any.
std::optional<Format> format_of_file_name(std::string_view name);
inline bool has_checkpoint_suffix(std::string_view name) {
  return format_of_file_name(name).has_value();
}

/// Such as "model.safetensors.index.json" or "pytorch_model.bin.index.fp16.json".
bool is_index_name(std::string_view name);

/// Whether it starts as in "shard-00002-model-00001-of-00001.safetensors", which holds what one
/// rank gave to torch's HuggingFaceStorageWriter.
bool is_rank_file_name(std::string_view name);

/// The name that a shard or an index stands for: "model.safetensors" for
/// "model-00002-of-00005.safetensors" and for "model.safetensors.index.json". Any other is its own.
std::string unsharded_name(std::string_view name);

/// The name that the file would have if it were not of this variant; unset if it is not.
std::optional<std::string> without_variant(std::string_view name, std::string_view variant);

/// `names` in groups, each a numbered set of shards or one other file.
std::vector<std::vector<std::string>> numbered_sets(const std::vector<std::string>& names);

/// The first file that one of `numbered_sets` lacks.
std::optional<std::string> missing_shard(const std::vector<std::string>& set);

/// The first few, for a message.
std::string some_of(std::vector<std::string> names);

}  // namespace headrace
