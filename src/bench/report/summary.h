#pragma once

#include "bench/report/document.h"
#include "bench/results/result.h"

namespace headrace::bench {

/// For each case, how its first loader fares against each of the others and the ceiling; and how
/// the values of each sweep fare against its first.
Section summary_of(const Result& result);
/// The machine, and the versions that the arms reported.
Section environment_of(const Result& result);

}  // namespace headrace::bench
