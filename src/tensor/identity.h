#pragma once

#include <span>
#include <string>

#include "tensor/checkpoint.h"

// Whether the ranks of a load opened the same checkpoint.
namespace headrace {

/// What one rank opened, short enough to send to all the others.
struct CheckpointIdentity {
  std::string url;
  uint64_t layout = 0;  ///< A hash of the metadata, equal for all copies of a checkpoint.
  uint64_t copy = 0;    ///< A hash of the files' versions and, unless they are local, their URLs.
  bool remote = true;
};

CheckpointIdentity identify(const Checkpoint& checkpoint);

struct OpenedBy {
  std::string rank;  ///< As a message names it: "rank 3".
  int host = 0;
  CheckpointIdentity identity;
};

enum class Sameness {
  kSameObjects,     ///< In a remote store, so a host may read for the others.
  kSameLocalFiles,  ///< On one host, or on a shared file system. Each host reads for itself.
  kCopies,          ///< Each host reads its own, once they have compared `hash_samples`.
};

/// Throws kChanged, naming two ranks, if they cannot have opened the same checkpoint.
Sameness compare_identities(std::span<const OpenedBy> ranks);

/// Hashes a few bytes of each tensor, plain value and file, or of a few thousand of each. It tells
/// two saves of one model apart, though not two files that differ in one place. Zero from a
/// server that ignores Range, where each sample would cost a whole file.
uint64_t hash_samples(const Checkpoint& checkpoint, const IoContext& io);

}  // namespace headrace
