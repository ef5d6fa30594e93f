#pragma once

#include <string_view>

#include "tensor/checkpoint.h"
#include "tensor/formats/sparse_object.h"

// The two formats of torch.save before the zip of torch 1.6: a row of pickles followed by the
// storages, and before that a tar file, as torchvision's first ResNet weights are.
namespace headrace {

bool looks_like_old_torch_save(std::string_view head);

/// Indexes a file in either. Every chunk lies in object 0, which the caller adds.
Checkpoint parse_old_torch_save(SparseObject& bytes);

/// What the file holds as one plain value, with any tensors in it inline.
Value parse_old_torch_value(SparseObject& bytes);

}  // namespace headrace
