#pragma once

#include <span>
#include <string_view>

#include "tensor/formats/object_builder.h"

namespace headrace {

/// Adds a torch.save archive, laid out as torch does it. `pickle` refers to each of `storages` by
/// its position. Several archives may follow one another in an object.
void add_torch_archive(ObjectBuilder& object, std::string_view pickle,
                       std::span<const TensorSource> storages);

}  // namespace headrace
