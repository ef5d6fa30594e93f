#pragma once

#include <memory>
#include <vector>

#include "bench/running/cluster/cluster.h"
#include "bench/running/ranks.h"

namespace headrace::bench {

/// Starts the ranks under the agents of `cluster`, each `ranks_per_host` of them on one host. Ranks
/// beyond the agents, and hosts beyond the real ones, begin again at the first.
std::unique_ptr<Ranks> start_remote_ranks(Cluster& cluster, const WorkerProgram& program,
                                          const std::vector<RankLaunch>& launches,
                                          int ranks_per_host);

}  // namespace headrace::bench
