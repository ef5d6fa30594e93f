#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <stop_token>
#include <string>

#include "bench/workloads/tensors/load_settings.h"
#include "bench/workloads/tensors/source.h"
#include "tensor/sharding.h"

namespace headrace::bench {

/// The SHA-256 of each shard's row-major bytes: by tensor, then by `format_box` of the shard.
using ShardDigests = std::map<std::string, std::map<std::string, std::string>>;

struct TensorShards {
  DType dtype = DType::kU8;
  Shape shape;
  std::set<Box> boxes;
  std::optional<DType> converted_to;
};

/// Cuts whole tensors in the plainest way, so that the digests owe nothing to the planner or the
/// executor. `read_tensor` gives the row-major bytes, and is called from several threads.
ShardDigests take_digests(const std::map<std::string, TensorShards>& tensors,
                          const std::function<void(const std::string&, MutableBytes)>& read_tensor,
                          Progress& progress, const std::stop_token& stop);

/// The digests of every rank's shards.
ShardDigests reference_digests(const WeightsSource& source, const ShardingSpec& spec, int ranks,
                               const LoadSettings& settings, Progress& progress,
                               const std::stop_token& stop);

/// Writes the file of one host in `folder`. If that holds other shards of the same tensors, as from
/// another case of a sweep, they are kept.
void capture_digests(const std::string& folder, int host, ShardDigests digests);

ShardDigests read_digests(const std::string& folder, int host);

/// The first few names, and how many more there are.
std::string name_tensors(std::vector<std::string> names);

}  // namespace headrace::bench
