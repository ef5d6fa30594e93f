#pragma once

#include <vector>

#include "bench/cases/loader.h"

namespace headrace::bench {

std::vector<Loader> weights_loaders();

}  // namespace headrace::bench
