#pragma once

#include "tensor/load.h"
#include "tensor/load/peers.h"

namespace headrace::loading {

/// What is true of a load if it is true for any of its ranks.
struct Needs {
  uint64_t locates = 0;       ///< Some chunk's place is not known yet.
  uint64_t lacks_ranges = 0;  ///< The server ignores Range.
};

/// Makes sure that all ranks load the same files in the same way, and returns the needs of all.
/// Collective. `rank_word` is how to name one of `peers` in a message.
Needs introduce(Peers& peers, std::string_view rank_word, const Checkpoint& checkpoint,
                const LoadOptions& options, Needs mine);

/// Throws unless all ranks give the same `hash` of their plan. Collective.
void compare_plans(Peers& peers, std::string_view rank_word, const Checkpoint& checkpoint,
                   uint64_t hash);

}  // namespace headrace::loading
