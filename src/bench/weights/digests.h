#pragma once

#include <map>
#include <stop_token>
#include <string>

#include "bench/weights/source.h"
#include "tensor/sharding.h"

namespace headrace::bench {

/// The SHA-256 of each shard's row-major bytes: by tensor, then by `format_box` of the shard.
using ShardDigests = std::map<std::string, std::map<std::string, std::string>>;

/// The digests of every rank's shards, from whole tensors cut in the plainest way, so that they
/// owe nothing to the planner or the executor.
ShardDigests reference_digests(const WeightsSource& source, const ShardingSpec& spec, int ranks,
                               Progress& progress, const std::stop_token& stop);

/// Writes the file of one host in `folder`. If that holds other shards of the same tensors, as from
/// another case of a sweep, they are kept.
void capture_digests(const std::string& folder, int host, ShardDigests digests);

ShardDigests read_digests(const std::string& folder, int host);

}  // namespace headrace::bench
