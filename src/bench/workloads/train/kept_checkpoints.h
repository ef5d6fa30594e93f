#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/workloads/checkpoint/state.h"

namespace headrace::bench {

/// The plain value in which the state counts its steps.
inline constexpr const char* kStepValue = "trainer.step";

/// Throws kInvalidData unless `run` holds the folders `step-N` of `steps` and nothing of any other
/// step, each says that it is of its step, and the last holds the generated content of `state`.
void check_kept_checkpoints(const Location& run, const std::vector<int64_t>& steps,
                            const TrainingState& state, const IoContext& io);

}  // namespace headrace::bench
