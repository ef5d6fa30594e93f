#pragma once

#include <span>

#include "store/store.h"
#include "tensor/index.h"
#include "tensor/value.h"

namespace headrace {

enum class Format { kSafetensors, kDcp, kTorchSave };

/// "safetensors", "dcp" or "pt".
std::string_view name_of(Format format);
/// Throws kUsage for any other name.
Format parse_format(std::string_view name);

/// Something other than a tensor in a state dict, such as a step count. See `read_values`.
struct StoredValue {
  Value value;  ///< Set when `archive_size` is zero.
  /// Otherwise it is a torch.save archive at `offset` of this one of `TensorIndex::objects`.
  uint32_t object = 0;
  uint64_t offset = 0;
  uint64_t archive_size = 0;
  bool compressed = false;  ///< With zstd.
};

/// A checkpoint's validated metadata, pinned to the versions of its objects.
struct Checkpoint {
  Location location;
  Format format = Format::kSafetensors;
  TensorIndex index;
  /// Every object that belongs to the checkpoint: those of `index`, then index and metadata files.
  std::vector<ObjectInfo> files;
  /// By flat name, like the tensors: the keys that lead to it, joined with dots.
  std::map<std::string, StoredValue, std::less<>> values;
  /// How tensors and values were nested, and their order. See formats/structure.h.
  Value structure{.kind = Value::Kind::kDict};
  /// The `__metadata__` of safetensors files.
  std::map<std::string, std::string> metadata;
};

/// Opens a file or folder in any format, reading metadata only. An empty tensor has no chunks.
/// A `variant`, such as "fp16", chooses among a folder's weights as in transformers and diffusers.
Checkpoint open_checkpoint(const Location& location, const IoContext& io,
                           std::string_view variant = {});

/// Reads the archive headers of those `chunks` that are not located yet, in parallel, and gives
/// them their offsets and strides. Each entry is a chunk of `checkpoint.index`, or a copy of one,
/// with its tensor's dtype. Compressed chunks are left as they are.
void locate_chunks(const Checkpoint& checkpoint,
                   std::span<const std::pair<StoredChunk*, DType>> chunks, const IoContext& io);

/// The plain values with these flat names. One that holds an object of an unknown class is
/// returned as it is; see `find_unknown_class`.
std::vector<Value> read_values(const Checkpoint& checkpoint, std::span<const std::string> names,
                               const IoContext& io);

/// The torch.save archives of these plain values, unchecked: unpickling one can run any code.
/// Empty for a value that has no archive of its own.
std::vector<std::string> read_value_archives(const Checkpoint& checkpoint,
                                             std::span<const std::string> names,
                                             const IoContext& io);

}  // namespace headrace
