#pragma once

#include "tensor/checkpoint.h"

namespace headrace {

/// Locates the chunks that DCP saved with `SerializationFormat.SAFETENSORS`. A data file then ends
/// in one safetensors file of all its tensors, and the metadata gives each chunk the start of that
/// and the bare size of its elements. Other data files are not read.
void locate_safetensors_chunks(Checkpoint& checkpoint, const IoContext& io);

}  // namespace headrace
