#pragma once

#include <string>
#include <vector>

#include "tensor/checkpoint.h"

namespace headrace {

struct ConvertOptions {
  /// Whether to replace a checkpoint. The old one stays loadable until the new one is whole.
  bool overwrite = false;
  /// Whether to leave out, rather than refuse, the plain values that cannot be written: those of
  /// an unknown class, and for safetensors all.
  bool drop_values = false;
  /// The most memory taken for tensors on their way, whatever their size.
  uint64_t memory_budget = 512 * kMiB;
  /// Whether checksums are checked on reading and sent on writing.
  bool verify = true;
  /// See `keep_keys`; empty keeps all. They go by the names as stored.
  std::vector<std::string> keys;
  /// See `strip_prefix`; applied in order.
  std::vector<std::string> strip_prefixes;
  /// What the tensors for which `can_cast` holds are converted to.
  std::optional<DType> dtype;
  /// Makes safetensors a folder of shards with an index, unless one file is enough.
  std::optional<uint64_t> max_shard_bytes;
  std::optional<bool> progress = false;  ///< See `ProgressBar`.
};

struct Conversion {
  uint64_t tensor_bytes = 0;
  std::vector<std::string> dropped_values;
  /// Keys of a safetensors file's `__metadata__`, for which the other formats have no place.
  std::vector<std::string> dropped_metadata;
};

/// Streams `source` to `destination`, where it is complete or invisible. That is a folder, unless
/// the format has one file and the name ends as such a file's does.
Conversion convert_checkpoint(Checkpoint source, const Location& destination, Format format,
                              const ConvertOptions& options, const IoContext& io);

}  // namespace headrace
