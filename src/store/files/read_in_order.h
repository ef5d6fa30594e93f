#pragma once

#include <functional>
#include <memory>

#include "store/store.h"

namespace headrace {

inline constexpr uint64_t kOrderedBlockBytes = 8 * kMiB;

/// Takes some bytes, which last as long as their owner.
using BlockConsumer = std::function<void(Bytes bytes, std::shared_ptr<const void> owner)>;

/// Hands `consume` that version of the object from `offset` on, in order and on this thread, while
/// up to `blocks_ahead` further blocks arrive in parallel.
void read_in_order(Store& store, const ObjectInfo& object, uint64_t offset, size_t blocks_ahead,
                   const BlockConsumer& consume, const IoContext& io);

}  // namespace headrace
