#pragma once

#include <string>

#include "bench/results/result.h"

namespace headrace::bench {

/// One row for each run, and one for each arm without runs. A figure that is not known is empty.
std::string render_csv(const Result& result);

}  // namespace headrace::bench
