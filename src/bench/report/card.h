#pragma once

#include "bench/report/document.h"
#include "bench/results/result.h"

namespace headrace::bench {

/// The answer of one case, the arms side by side, their traffic for each host, and a diagnosis.
Section card_of(const CaseResult& result);
/// The same for a reader who did not run it: with latencies, settings, and what the arms are.
Section full_card_of(const CaseResult& result);

}  // namespace headrace::bench
