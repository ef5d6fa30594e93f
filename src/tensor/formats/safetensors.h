#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/checkpoint.h"

namespace headrace {

struct SafetensorsEntry {
  std::string name;
  DType dtype = DType::kU8;
  Shape shape;
};

/// The length prefix and padded JSON of a file whose tensors follow in the order of `entries`.
/// The metadata has format=pt unless `metadata` says otherwise.
std::string encode_safetensors_header(const std::vector<SafetensorsEntry>& entries,
                                      std::map<std::string, std::string> metadata = {});

/// Where the data starts in a file of `file_size` bytes that begins with `head`.
uint64_t safetensors_data_offset(std::string_view head, uint64_t file_size);

/// Validates a whole header. `head` must reach `safetensors_data_offset`. Every chunk lies in
/// object 0, which the caller adds.
Checkpoint parse_safetensors(std::string_view head, uint64_t file_size);

/// The `weight_map` of a sharded model's index: tensor name to file name.
std::map<std::string, std::string> parse_shard_index(std::string_view json);

/// The key of `__metadata__` under which torch's HuggingFaceStorageWriter places a rank's tensors.
inline constexpr std::string_view kShardingInfoKey = "DCP_SHARDING_INFO";

/// Where each tensor starts in the whole one, in torch's counts, from the JSON under that key.
std::map<std::string, Shape> parse_saved_offsets(std::string_view json);

}  // namespace headrace
