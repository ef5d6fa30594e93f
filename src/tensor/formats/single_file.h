#pragma once

#include "store/operations.h"
#include "tensor/checkpoint.h"

namespace headrace {

/// Asks for as much of a file's start as usually holds its header. A size of zero means unknown.
ReadRequest head_request(const ObjectInfo& object);

/// Opens one safetensors or torch.save file, going by its content. `head` answers `head_request`.
Checkpoint open_single_file(Store& store, ReadResult head, const IoContext& io);

}  // namespace headrace
