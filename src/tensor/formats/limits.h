#pragma once

#include "base/bytes.h"

// What the readers accept. docs/guarantees.md lists the same figures.
namespace headrace::limits {

/// A safetensors header, as in the reference reader, or an index of shards.
inline constexpr uint64_t kJsonBytes = 100'000'000;
/// One key in either, such as the name of a tensor.
inline constexpr size_t kJsonKeyBytes = kMiB;
/// A pickle, a zip directory or one plain value.
inline constexpr uint64_t kPickleBytes = 256 * kMiB;
/// DCP's `.metadata`, which takes 100 to 250 bytes for each chunk.
inline constexpr uint64_t kDcpMetadataBytes = 4'000'000'000;
/// The chunks of all tensors in one DCP checkpoint.
inline constexpr size_t kChunks = 16'000'000;
/// The strings, containers and other objects of one pickle. Small integers do not count.
inline constexpr size_t kPickleObjects = 16'000'000;
/// The distinct classes and functions that one pickle names.
inline constexpr size_t kPickleNames = 65'536;
/// Plain values may take this much memory, and `kExpansionFactor` times their pickle on top.
inline constexpr uint64_t kExpansionBytes = 64 * kMiB;
inline constexpr uint64_t kExpansionFactor = 128;
/// And never more than this.
inline constexpr uint64_t kMaxExpansionBytes = 512 * kMiB;
/// Tensors and plain values in one checkpoint.
inline constexpr size_t kEntries = 1'000'000;
/// The flat name of a tensor or plain value in a pickle, or the name of a class or file.
inline constexpr size_t kNameBytes = 1024;
inline constexpr size_t kDimensions = 64;
/// Containers inside one another, in JSON or a pickle.
inline constexpr size_t kDepth = 100;

}  // namespace headrace::limits
