#pragma once

#include <stop_token>
#include <vector>

#include "bench/cases/case.h"

namespace headrace::bench {

/// Gives each case whose `launcher` is not local its `cluster`, and fits its `ranks_per_host` to
/// the real hosts. Rank 0 of a job runs the session for all: on any other rank this call serves it
/// until it ends, and returns false.
bool attach_clusters(std::vector<Case>& cases, const std::stop_token& stop);

/// The memory that the ranks of a case may fill: what is free here, or no limit on other machines.
uint64_t memory_for(const Case& point);

/// The most ranks for each host, up to `limit`, with which `ranks` fit nodes that have room for
/// `capacities` ranks, spread as evenly as the number of hosts allows. `limit` if nothing fits.
int fit_to_nodes(int ranks, int limit, std::vector<int> capacities);

}  // namespace headrace::bench
