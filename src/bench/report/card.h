#pragma once

#include "bench/report/document.h"
#include "bench/results/result.h"

namespace headrace::bench {

/// The summary of one case: the arms side by side, their traffic for each host, and a diagnosis.
Section card_of(const CaseResult& result);

}  // namespace headrace::bench
