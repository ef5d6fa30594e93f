#pragma once

#include <map>
#include <string>

#include "bench/workloads/checkpoint/layout.h"

namespace headrace::bench {

/// Where `layout` puts each tensor, going by its name and shape. `sharding` says what TP cuts.
/// Throws kUsage if the tensors have too few layers or experts for the layout.
std::map<std::string, TensorPlace> place_tensors(const TensorIndex& index, const Layout& layout,
                                                 const std::string& sharding);

/// With the tensors `A.experts.N.B` of all N as one, `A.experts.B`, which is how trainers hold
/// them.
TensorIndex with_stacked_experts(const TensorIndex& index);

}  // namespace headrace::bench
