#pragma once

#include "tensor/checkpoint.h"

namespace headrace {

/// DCP's planners turn every key into text. This turns those of `checkpoint.structure` back that
/// are known to have been integers, since torch would silently ignore them as text: the keys of an
/// optimizer's state that its `param_groups` list as integers, and a scheduler's `milestones`.
/// It reads from the store only for an optimizer whose keys are digits.
void restore_integer_keys(Checkpoint& checkpoint, const IoContext& io);

}  // namespace headrace
