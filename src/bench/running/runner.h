#pragma once

#include <stop_token>

#include "bench/cases/case.h"
#include "bench/results/result.h"
#include "bench/running/job.h"
#include "bench/support/progress.h"

namespace headrace::bench {

/// Where `detect` stops adding runs.
inline constexpr size_t kMaxDetectingRepeats = 1000;

/// The runs of each arm that would show a slowdown of `percent` between the first measured loader
/// and any other, by the noise so far. It never looks at how they differ, so stopping by it leaves
/// the chance of a false alarm as it is.
size_t repeats_to_detect(const std::vector<ArmResult>& arms, double percent);

/// The runs of all the case's arms, with their warm-ups, and without those that `detect` adds.
uint64_t count_runs(const Case& point);

/// Runs one case: stages it, then interleaves the arms' timed runs and verifies every one. Each set
/// of workers warms up once. A worker's failure ends its arm only.
CaseResult run_case(const Case& point, Job& job, Progress& progress, const std::stop_token& stop);

/// Which arm runs when. Over the rounds, each takes every place and follows every other equally
/// often, so that what one leaves behind in the machine hits the others alike.
size_t arm_of_turn(size_t round, size_t turn, size_t arms);

/// The record of a case before any arm has run. Secrets in its URLs are left out.
CaseResult empty_result(const Case& point);

}  // namespace headrace::bench
