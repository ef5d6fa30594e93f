#pragma once

#include <vector>

#include "tensor/load.h"
#include "tensor/sharding.h"

namespace headrace {

struct HostPlan {
  int first_rank = 0;
  int ranks = 0;
  uint64_t bytes_needed = 0;  ///< Distinct bytes: what several of its ranks need counts once.
  uint64_t bytes_held = 0;    ///< The sum of its ranks' destinations.
  uint64_t bytes_read = 0;
  uint64_t num_reads = 0;
  uint64_t bytes_exchanged = 0;
};

struct PlanSummary {
  uint64_t logical_bytes = 0;  ///< The size of the tensors in the spec.
  uint64_t bytes_read = 0;
  uint64_t num_reads = 0;
  uint64_t bytes_exchanged = 0;
  std::vector<HostPlan> hosts;
};

struct Topology {
  int ranks = 1;
  int ranks_per_host = 1;  ///< Consecutive ranks share a host; the last host may have fewer.
  bool share = true;       ///< Whether the ranks of a host share their reads.
};

/// What `load_tensors` would ask of a remote store on every rank, without any I/O. Headers are not
/// counted, and a chunk that is not located is taken to be row-major.
PlanSummary summarize_plan(const TensorIndex& index, const ShardingSpec& spec,
                           const Topology& topology, const LoadOptions& options);

}  // namespace headrace
