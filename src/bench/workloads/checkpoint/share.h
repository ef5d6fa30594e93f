#pragma once

#include <functional>
#include <stop_token>

#include "bench/workloads/checkpoint/state.h"
#include "bench/workloads/tensors/digests.h"

// One host's share of a job that is too large for the machine, and perhaps for its store.
namespace headrace::bench {

/// The size of the chunks of `saved` that the ranks of `share` need a part of.
uint64_t bytes_stored_for(const TrainingState& share, const TrainingState& saved);

/// Writes a DCP checkpoint with the metadata of all of `saved`, but only those chunks. The others
/// name a placeholder, which no loader takes for a tensor.
void write_share(const Location& folder, const TrainingState& share, const TrainingState& saved,
                 Progress& progress, const IoContext& io);

using ReadBox = std::function<void(const std::string& name, const Box& box, MutableBytes out)>;

/// As `take_digests`, but without ever holding a whole tensor.
ShardDigests take_digests_by_box(const std::map<std::string, TensorShards>& tensors,
                                 const ReadBox& read, Progress& progress,
                                 const std::stop_token& stop);

}  // namespace headrace::bench
