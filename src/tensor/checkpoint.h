#pragma once

#include <span>

#include "store/store.h"
#include "tensor/index.h"

namespace headrace {

enum class Format { kSafetensors, kDcp, kTorchSave };

/// A checkpoint's validated metadata, pinned to the versions of its objects.
struct Checkpoint {
  Location location;
  Format format = Format::kSafetensors;
  TensorIndex index;
  /// Every object that belongs to the checkpoint: those of `index`, then index and metadata files.
  std::vector<ObjectInfo> files;
};

/// Opens a file or folder in any format, reading metadata only.
Checkpoint open_checkpoint(const Location& location, const IoContext& io);

/// Reads the archive headers of those `chunks` that are not located yet, in parallel, and gives
/// them their offsets and strides. Each entry is a chunk of `checkpoint.index`, or a copy of one,
/// with its tensor's dtype.
void locate_chunks(const Checkpoint& checkpoint,
                   std::span<const std::pair<StoredChunk*, DType>> chunks, const IoContext& io);

}  // namespace headrace
