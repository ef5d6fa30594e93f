#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensor/index.h"

namespace headrace {

/// How one tensor is cut over a mesh of ranks, as in JAX. Ranks fill the mesh in row-major order.
struct TensorSharding {
  Shape shape;
  DType dtype = DType::kU8;
  Shape mesh_shape;
  std::vector<std::string> mesh_axes;
  /// For each dimension of the tensor, the mesh axes that cut it evenly, outermost first.
  std::vector<std::vector<int>> cuts;

  Box box_of(int rank) const;
};

using ShardingSpec = std::map<std::string, TensorSharding, std::less<>>;

/// `name` is replicated, fsdp, tp-inner, tp, or the path of a spec file, which is checked against
/// `index` and `ranks`.
ShardingSpec resolve_sharding(const std::string& name, const TensorIndex& index, int ranks);

/// The JSON of a spec file.
std::string format_sharding(const ShardingSpec& spec);

}  // namespace headrace
