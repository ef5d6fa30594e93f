#pragma once

#include "bench/results/result.h"

namespace headrace::bench {

/// The commit that this build was made from, or "unknown".
const char* source_revision();

/// The machine and the build: what a reader needs to judge or repeat a figure.
Facts describe_environment();

}  // namespace headrace::bench
