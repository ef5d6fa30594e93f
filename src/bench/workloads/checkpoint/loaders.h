#pragma once

#include <vector>

#include "bench/cases/loader.h"

namespace headrace::bench {

std::vector<Loader> checkpoint_loaders();

// Two of them, which also write the checkpoints that are loaded.
Loader own_checkpoint_loader();
Loader stock_torch_loader();

}  // namespace headrace::bench
