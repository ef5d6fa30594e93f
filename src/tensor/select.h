#pragma once

#include <string>
#include <vector>

#include "tensor/checkpoint.h"

// Changing which tensors and plain values an open checkpoint offers, and under what names.
namespace headrace {

/// Takes the leaves with these sorted names out of dicts, and puts None for them elsewhere.
void drop_leaves(Value& node, const std::vector<std::string>& names);

/// Keeps what one of `keys` chooses: a flat name, a branch above names, or a pattern such as
/// "*.bias". Throws kNotFound for a key that chooses nothing.
void keep_keys(Checkpoint& checkpoint, const std::vector<std::string>& keys);

/// Takes `branch` and its dot off the names that start so, and makes the checkpoint flat. Throws if
/// none does, or if two names become one.
void strip_prefix(Checkpoint& checkpoint, std::string branch);

}  // namespace headrace
