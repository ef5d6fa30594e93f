#pragma once

#include <string>
#include <vector>

#include "bench/results/figures.h"

// What a case says to the one who ran it, in words.
namespace headrace::bench {

/// What keeps the measured loader `arm` from going faster.
Limit limit_of(const CaseResult& result, const ArmResult& arm);

/// One sentence on the fastest loader: what limits it, by how much, and what to do.
std::string answer_of(const CaseResult& result);

/// A sentence for each arm that was throttled or had to retry.
std::vector<std::string> trouble_with_store(const CaseResult& result);

}  // namespace headrace::bench
