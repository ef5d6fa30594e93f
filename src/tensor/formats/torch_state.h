#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "tensor/checkpoint.h"
#include "tensor/formats/sparse_object.h"
#include "tensor/formats/torch_types.h"

// What every format of torch.save has in common: a pickle whose tensors are views of storages.
namespace headrace {

struct PickledState {
  const Pickle& pickle;
  SparseObject& file;
  /// Where the storages with these keys lie in `file`.
  std::function<std::vector<ChunkRecord>(const std::vector<std::string_view>&)> locate;
  std::function<std::optional<TensorView>(Pickle::Node)> view_of = tensor_view_of;
};

/// Gives flat names to what the pickle holds. Every chunk lies in object 0, which the caller adds.
Checkpoint index_state(const PickledState& state);

/// All of it as one plain value, with any tensors in it inline.
Value state_as_value(const PickledState& state);

/// Where the view's first element lies. Throws kInvalidData if `storage` is too short for it.
uint64_t offset_in(const ChunkRecord& storage, const TensorView& view);

}  // namespace headrace
