#pragma once

#include "tensor/checkpoint.h"

namespace headrace::bench {

/// Fills `out` with the row-major bytes of a tensor. It reads chunk after chunk in the plainest
/// way, so that a check built on it owes nothing to the planner or the executor.
void read_whole_tensor(const Checkpoint& checkpoint, const std::string& name, MutableBytes out,
                       const IoContext& io);

/// The same for one box of it.
void read_tensor_box(const Checkpoint& checkpoint, const std::string& name, const Box& box,
                     MutableBytes out, const IoContext& io);

}  // namespace headrace::bench
