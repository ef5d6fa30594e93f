#pragma once

#include "base/bytes.h"

// What the readers accept. docs/formats.md lists the same figures.
namespace headrace::limits {

/// A safetensors header, as in the reference reader, or an index of shards.
inline constexpr uint64_t kJsonBytes = 100'000'000;
/// A pickle, a zip directory or one plain value.
inline constexpr uint64_t kPickleBytes = kGiB;
/// Tensors and plain values in one checkpoint.
inline constexpr size_t kEntries = 1'000'000;
inline constexpr size_t kDimensions = 64;
/// Containers inside one another, in JSON or a pickle.
inline constexpr size_t kDepth = 100;

}  // namespace headrace::limits
