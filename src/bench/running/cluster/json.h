#pragma once

#include "bench/running/ranks.h"
#include "bench/support/json.h"

// The JSON forms of the values that pass between the harness and its agents.
namespace headrace::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkerProgram, command, native, path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankLaunch, rank, environment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Usage, cpu_seconds, rss_bytes, peak_rss_bytes)

}  // namespace headrace::bench
