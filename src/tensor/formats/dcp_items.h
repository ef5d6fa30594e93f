#pragma once

#include "tensor/checkpoint.h"
#include "tensor/target.h"

namespace headrace {

/// Fills those parts of `targets` that compressed chunks hold, reading each such chunk whole.
void load_compressed_chunks(const Checkpoint& checkpoint, std::span<const TensorTarget> targets,
                            uint64_t memory_budget, const IoContext& io);

}  // namespace headrace
